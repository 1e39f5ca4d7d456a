"""Edits that put processing before or after a model. Each notes a step, by which its result can be checked."""
