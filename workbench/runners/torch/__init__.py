"""Runners that use PyTorch."""
