"""Reading weights from checkpoints, and loading them into a model."""
