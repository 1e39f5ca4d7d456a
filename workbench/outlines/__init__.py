"""A graph of any kind as a tree of blocks."""
