"""The graph in Netron, with a search and an inspector."""
