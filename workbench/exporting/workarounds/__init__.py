"""Ways to capture a model that the exporters can't take as it is. The export is still compared with the plain model."""
