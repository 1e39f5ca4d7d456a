"""Capturing both sides of a model's Python branches, and the numbers that it takes from sizes and tensors."""
