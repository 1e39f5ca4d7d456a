"""The checks that find blockers in a graph."""
