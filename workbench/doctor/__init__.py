"""Finding everything that keeps a model from becoming an engine, and applying the fixes that can be verified."""
