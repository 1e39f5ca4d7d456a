"""The number formats that a graph computes in."""
