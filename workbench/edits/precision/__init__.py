"""The edit that converts a graph to half precision."""
