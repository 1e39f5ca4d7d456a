"""Jupyter widgets over the `workbench` library."""

from .app import Workbench
from .graph_view.diff_view import SideBySide
from .steps.folder_panel import FolderPanel

__all__ = ["FolderPanel", "SideBySide", "Workbench"]
