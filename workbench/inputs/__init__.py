"""Named arrays: what they look like, and where they come from."""
