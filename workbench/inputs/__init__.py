"""Describing a model's inputs, and reading them from text, array files and pictures."""
