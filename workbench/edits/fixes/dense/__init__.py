"""Removing NonZero and Compress: what they select is padded to its largest length, so that every shape is fixed."""
