"""Replacing sequences of tensors, which TensorRT doesn't have."""
