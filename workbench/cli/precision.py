"""The part of ``workbench convert`` that goes to half precision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.cli.output import BLOCKED, GOOD, Outcome, finding_as_data
from workbench.display import text_table
from workbench.errors import InputError

if TYPE_CHECKING:
    from workbench.comparison.comparison import Comparison
    from workbench.session.session import Session


@dataclass(frozen=True)
class PrecisionFlags:
    """What the flags ask of `find_precision`."""

    dtype: str
    inputs: Sequence[Path] | None
    tolerance: float
    keep: Sequence[str]

    @classmethod
    def asked_for(
        cls, fp16: bool, bf16: bool, inputs: Sequence[Path] | None, tolerance: float | None, keep: Sequence[str] | None
    ) -> PrecisionFlags | None:
        """Read the flags, before any slow work."""
        if fp16 and bf16:
            raise InputError("Choose one of --fp16 and --bf16.", code="bad-option")
        if not (fp16 or bf16):
            if inputs or keep or tolerance is not None:
                raise InputError(
                    "--inputs, --tolerance and --keep go with --fp16 or --bf16.", code="inapplicable-option"
                )
            return None
        return cls(
            "float16" if fp16 else "bfloat16", inputs or None, 1e-2 if tolerance is None else tolerance, keep or ()
        )

    def convert(self, session: Session, outcome: Outcome) -> tuple[int, Comparison]:
        """Make the conversion a step, tell of it, and hold the result against the original.

        The exit status that comes with it is 1 if nothing could be converted.
        """
        from workbench.comparison.tolerances import elementwise_tolerance
        from workbench.precision.find_precision import find_precision

        keep = [query.strip() for text in self.keep for query in text.split(",") if query.strip()]
        mixed = find_precision(session.graph, self.inputs, tolerance=self.tolerance, dtype=self.dtype, keep=keep)
        facts = {name: getattr(mixed, name) for name in ("verdict", "reason", "error", "held_back_error")}
        facts |= {"dtype": self.dtype, "pinned": list(map(finding_as_data, mixed.reasons.values()))}
        outcome.say(f"Mixed    {mixed}", precision=facts)
        if mixed.pinned:
            outcome.say(text_table("", *mixed._table()))
        outcome.remark(mixed.findings)
        session.apply(mixed.edit, check=False)
        status = GOOD if mixed.converted else BLOCKED
        return status, session.compare(inputs=self.inputs, tolerance=elementwise_tolerance(self.tolerance, self.dtype))
