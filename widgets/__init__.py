"""Jupyter widgets over the `workbench` library."""

from .app import Workbench
from .steps.folder_panel import FolderPanel

__all__ = ["FolderPanel", "Workbench"]
