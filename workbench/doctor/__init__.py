"""Finding all that keeps a model from an engine, and making the fixes that can be verified."""
