"""The part of ``workbench convert`` that converts to half precision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.cli.exit_status import BLOCKED, GOOD
from workbench.cli.output import Outcome, finding_as_data
from workbench.display import text_table
from workbench.errors import InputError
from workbench.number_formats import BF16, FP16

if TYPE_CHECKING:
    from workbench.comparison.comparison import Comparison
    from workbench.session.session import Session


@dataclass(frozen=True)
class PrecisionFlags:
    """The arguments for `find_precision`, read from the flags."""

    inputs: Sequence[Path] | None
    options: dict[str, Any]

    @classmethod
    def asked_for(
        cls, fp16: bool, bf16: bool, inputs: Sequence[Path] | None, tolerance: float | None, keep: Sequence[str] | None
    ) -> PrecisionFlags | None:
        """Check the flags. Return None if they ask for no conversion."""
        if fp16 and bf16:
            raise InputError("Choose one of --fp16 and --bf16.", code="bad-option")
        if not (fp16 or bf16):
            if keep or tolerance is not None:
                message = "--tolerance and --keep go with --fp16 or --bf16."
                raise InputError(message, code="inapplicable-option")
            return None
        queries = [query.strip() for text in keep or () for query in text.split(",") if query.strip()]
        options: dict[str, Any] = {"dtype": FP16.name if fp16 else BF16.name, "keep": queries}
        if tolerance is not None:
            options["tolerance"] = tolerance
        return cls(inputs or None, options)

    def convert(self, session: Session, outcome: Outcome) -> tuple[int, Comparison | None]:
        """Convert the session's graph, and report the nodes that stay in fp32.

        Returns an exit status, which is 1 if no node could be converted, and the comparison with the original.
        """
        from workbench.precision.mixed_precision import pinned_table

        mixed = session.find_precision(self.inputs, **self.options)
        facts = {name: getattr(mixed, name) for name in ("verdict", "reason", "error", "held_back_error")}
        facts |= {"dtype": mixed.edit.dtype, "pinned": list(map(finding_as_data, mixed.reasons.values()))}
        outcome.say(f"Mixed    {mixed}", precision=facts)
        if mixed.pinned:
            outcome.say(text_table("", *pinned_table(mixed)))
        outcome.remark(mixed.findings)
        status = GOOD if mixed.converted else BLOCKED
        return status, session.apply_precision(mixed)
