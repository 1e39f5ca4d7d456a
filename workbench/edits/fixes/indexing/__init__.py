"""Lowerings of operators that select, sort or scatter."""
