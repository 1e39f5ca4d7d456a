"""The arguments of edits: how they are checked, stored as JSON and written as Python."""
