"""Kits: folders that build, run and time a graph on another machine, without this package."""
