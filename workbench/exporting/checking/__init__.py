"""Checking an export against its model: the inputs to try, and the verdict."""
