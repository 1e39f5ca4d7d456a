"""Edits: plain data that `Graph.apply` and `Session.apply` carry out."""

from workbench.edits.base import Edit
from workbench.edits.remove_node import RemoveNode
from workbench.edits.rewire_input import RewireInput

__all__ = ["Edit", "RemoveNode", "RewireInput"]
