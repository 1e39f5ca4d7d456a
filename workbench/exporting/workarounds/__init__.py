"""Ways to capture a model that the exporters can't take as it is. The export is still compared with the plain model."""

from workbench.exporting.workarounds.selection import TITLES

__all__ = ["TITLES"]
