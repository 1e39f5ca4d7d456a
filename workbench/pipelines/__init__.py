"""Models in parts: several graphs, and the loop that connects them."""
