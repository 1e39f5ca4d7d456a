"""A session as a folder: the first graph, every step, and where the model came from."""
