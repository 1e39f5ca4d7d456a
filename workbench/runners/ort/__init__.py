"""Runners that use ONNX Runtime."""
