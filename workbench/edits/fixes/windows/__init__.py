"""Lowerings of operators that slide a window."""
