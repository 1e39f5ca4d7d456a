"""The reference's side of a graph's processing. It uses NumPy and Pillow, and shares no formula with the edits."""
