"""Lowerings of arithmetic that TensorRT lacks."""
