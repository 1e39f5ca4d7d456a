"""Building a folder of models."""
