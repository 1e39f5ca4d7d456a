"""`load`: tell what a source is, and hand it to `graphs` or `models`."""
