"""PyTorch functions that export badly or not at all, written with ones that export well."""

from workbench.exporting.workarounds.translations.mode import Translations, calls_translated_op

__all__ = ["Translations", "calls_translated_op"]
