"""Accuracy over many inputs: the relative error, and metrics in the terms of a task."""
