"""Exporting a model to ONNX, TorchScript or .pt2, and checking the result against the model."""
