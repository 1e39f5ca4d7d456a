"""Lowerings of operators that read between pixels."""
