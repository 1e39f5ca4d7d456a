"""Edits that make a graph smaller without changing its results."""
