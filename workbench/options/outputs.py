"""The options with which the doctor may change a model's outputs."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.errors import InputError
from workbench.options.definition import option

MOST_ITEMS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """What to do about outputs whose length depends on the data, such as a detector's boxes."""

    max_items: int | None = option(
        None,
        "Pad the outputs whose length depends on the data, such as boxes, to this length, and add their count.",
        hint="to pad to, such as 100",
        number=int,
    )
    cut_postprocessing: bool = option(
        False,
        "End the graph before its post-processing, such as non-maximum suppression.",
        label="Cut off the post-processing",
    )

    def __post_init__(self) -> None:
        if self.max_items is not None and (type(self.max_items) is not int or not 1 <= self.max_items <= MOST_ITEMS):
            raise InputError(f"max_items must be a whole number from 1 to {MOST_ITEMS:,}.", code="bad-option")
