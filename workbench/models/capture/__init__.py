"""Preparing a model for torch.export and the TorchScript tracer."""
