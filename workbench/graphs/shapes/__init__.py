"""Shape inference, and the shapes that a graph declares."""
