"""Exports that are checked against the model before anyone gets them."""
