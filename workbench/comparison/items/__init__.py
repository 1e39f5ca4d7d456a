"""Outputs that list items, such as detections, of which there may be any number."""
