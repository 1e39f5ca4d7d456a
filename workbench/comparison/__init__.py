"""Comparing the outputs of two runners. Nothing here depends on a particular runtime."""
