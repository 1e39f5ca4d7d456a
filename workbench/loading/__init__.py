"""`load`: working out what a source is, and opening it as a graph or as a model."""
