"""Findings about what TensorRT refused, ignored or changed."""
