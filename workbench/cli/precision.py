"""The part of ``workbench convert`` that quantizes, and converts to half precision."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.cli.exit_status import BLOCKED, GOOD
from workbench.cli.output import Outcome, finding_as_data
from workbench.display import text_table
from workbench.errors import InputError
from workbench.number_formats import HALF_FORMATS, QUANTIZED_FORMATS

if TYPE_CHECKING:
    from workbench.comparison.comparison import Comparison
    from workbench.precision.mixed_precision import MixedPrecision
    from workbench.precision.quantizing.result import Quantized
    from workbench.session.session import Session


@dataclass(frozen=True)
class PrecisionFlags:
    """The arguments for `quantize` and `find_precision`, read from the flags. With both, they run in that order."""

    inputs: Sequence[Path] | None
    quantized: str | None
    half: str | None
    options: dict[str, Any]

    @classmethod
    def asked_for(
        cls,
        formats: Mapping[str, bool],
        inputs: Sequence[Path] | None,
        tolerance: float | None,
        metric: str | None,
        keep: Sequence[str] | None,
    ) -> PrecisionFlags | None:
        """Check the flags. Return None if they ask for no conversion."""
        from workbench.comparison.accuracy.goal import Goal

        quantized = [name for name in QUANTIZED_FORMATS if formats[name]]
        half = [item for item in HALF_FORMATS.values() if formats[item.short]]
        if len(half) > 1:
            raise InputError("Choose one of --fp16 and --bf16.", code="bad-option")
        if len(quantized) > 1:
            raise InputError("Choose one of --int8, --fp8 and --int4.", code="bad-option")
        if not (quantized or half):
            if keep or metric or tolerance is not None:
                message = "--tolerance, --metric and --keep go with --fp16 or --bf16, or with --int8, --fp8 or --int4."
                raise InputError(message, code="inapplicable-option")
            return None
        Goal(tolerance or 0, metric)  # a mistake shows before the slow work
        queries = [query.strip() for text in keep or () for query in text.split(",") if query.strip()]
        given = {"keep": queries, "tolerance": tolerance, "metric": metric}
        options = {name: value for name, value in given.items() if value is not None}
        return cls(inputs or None, next(iter(quantized), None), half[0].name if half else None, options)

    def convert(self, session: Session, outcome: Outcome) -> tuple[int, Comparison | None]:
        """Convert the session's graph, and report the nodes that stay in fp32.

        Returns an exit status, which is 1 if no node could be converted, and the comparison with the original.
        """
        from workbench.session.precision import compare_options

        choices: list[MixedPrecision | Quantized] = []
        if self.quantized:
            quantized = session.quantize(self.inputs, dtype=self.quantized, **self.options)
            _report(quantized, "Quantize", outcome, "quantization", share=quantized.share)
            session.apply_precision(quantized, check=False)
            choices.append(quantized)
        if self.half:  # after a quantization, it has its usual tolerance, and the final check covers both
            options = {"keep": self.options["keep"]} if self.quantized else self.options
            mixed = session.find_precision(self.inputs, dtype=self.half, **options)
            _report(mixed, "Mixed   ", outcome, "precision")
            session.apply_precision(mixed, check=False)
            choices.append(mixed)
        status = GOOD if all(choice.converted for choice in choices) else BLOCKED
        return status, session.compare(**compare_options(choices[0]))


def _report(choice: MixedPrecision | Quantized, title: str, outcome: Outcome, key: str, **more: Any) -> None:
    from workbench.precision.mixed_precision import pinned_table

    facts = {name: getattr(choice, name) for name in ("verdict", "reason", "error", "held_back_error")}
    facts |= {"dtype": choice.edit.dtype, "pinned": list(map(finding_as_data, choice.reasons.values())), **more}
    facts["metric"] = choice.metric and dataclasses.asdict(choice.metric)
    outcome.say(f"{title} {choice.verdict}: {choice.reason}", **{key: facts})
    if choice.pinned:
        outcome.say(text_table("", *pinned_table(choice)))
    outcome.remark(choice.findings)
