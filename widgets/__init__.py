"""Jupyter widgets over the `workbench` library."""

from .folder_panel import FolderPanel
from .walk import Workbench

__all__ = ["FolderPanel", "Workbench"]
