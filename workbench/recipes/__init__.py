"""Recipes: lists of edits that can be saved and replayed."""
