"""Measuring how long a model takes, and where the time goes."""
