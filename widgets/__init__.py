"""Jupyter widgets over the `workbench` library."""

from .walk import Workbench

__all__ = ["Workbench"]
