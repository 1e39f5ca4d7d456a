"""PyTorch models: sources, checkpoints, call signatures, demos."""
