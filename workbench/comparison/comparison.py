"""What a comparison found."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.comparison.tensor_results import LayerComparison, OutputComparison, Verdict
from workbench.comparison.tolerances import Bound, Tolerances
from workbench.display import card, count
from workbench.errors import InputError, suggest
from workbench.files import StrPath, write_csv
from workbench.findings import Finding

if TYPE_CHECKING:
    from workbench.comparison.layers.scan import LayerScan
    from workbench.comparison.verdicts import Evidence


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Whether a candidate computes what a reference does.

    Attributes:
        verdict: ``match``, ``mismatch``, or ``inconclusive`` where the check could not have failed.
        reason: Why, in a sentence.
        reference: What ran as the reference: runtime, device and precision. Empty if there was none.
        candidate: The same for the candidate.
        trials: The batches of inputs that were tried.
        outputs: The figures for each output.
        findings: Failures to run, and what could not be checked.
        layers: With ``layers=True``, the inner tensors that both sides have, in the order of their making.
        first_divergence: The first layer that introduces an error which reaches the outputs, if one does.
    """

    verdict: Verdict
    reason: str
    reference: str
    candidate: str
    trials: tuple[str, ...]
    outputs: tuple[OutputComparison, ...]
    findings: tuple[Finding, ...] = ()
    layers: tuple[LayerComparison, ...] = ()
    first_divergence: LayerComparison | None = None
    _evidence: Evidence | None = field(default=None, kw_only=True)
    _scan: LayerScan | None = field(default=None, kw_only=True)

    def output(self, name: str) -> OutputComparison:
        """Give the figures for the output of that name."""
        by_name = {output.name: output for output in self.outputs}
        if name not in by_name:
            raise InputError(f"No output is named {name!r}. {suggest(name, by_name)}", code="unknown-name")
        return by_name[name]

    def layer(self, name: str) -> LayerComparison:
        """Give the layer of a tensor, a node or a module."""
        self._need_layers()
        by_name: dict[str, LayerComparison] = {}
        for key in ("module", "counterpart", "node", "name"):
            by_name |= {found: layer for layer in self.layers if (found := getattr(layer, key))}
        by_name = {node: layer for layer in reversed(self.layers) for node in layer.nodes} | by_name
        if name not in by_name:
            raise InputError(f"No layer is named {name!r}. {suggest(name, by_name)}", code="unknown-name")
        return by_name[name]

    def values(self, name: str) -> OutputComparison:
        """Give an output or a layer with both sides' values. Layers aren't kept, so both sides run again for one."""
        if not self.layers or any(output.name == name for output in self.outputs):
            return self.output(name)
        return self._need_layers().values(self.layer(name))

    def with_tolerance(self, tolerance: Bound = None, *, atol: Bound = None) -> Comparison:
        """Judge the same outputs by other bounds, as `compare` takes them. Nothing runs; layers stay as they are."""
        tolerances = Tolerances.read(tolerance, atol)
        if self._evidence is None:
            return self
        verdict, reason, outputs = self._evidence.judge(tolerances)
        return dataclasses.replace(self, verdict=verdict, reason=reason, outputs=outputs)

    def save_reproducer(self, folder: StrPath, *, layer: str | None = None) -> Path:
        """Write the nodes of the first divergence, or of another layer, with their real inputs and a script."""
        from workbench.comparison.layers.reproducer import save_reproducer

        scan = self._need_layers()
        if (chosen := self.first_divergence if layer is None else self.layer(layer)) is None:
            raise InputError(
                "No layer diverges, so there is nothing to cut out. Name one with layer=.", code="nothing-to-do"
            )
        return save_reproducer(scan, chosen, Path(folder).expanduser())

    def save_csv(self, path: StrPath, *, layers: bool = False) -> Path:
        """Write a row for each output, or for each layer."""
        if layers:
            self._need_layers()
        rows = [item._row() for item in (self.layers if layers else self.outputs)]
        return write_csv(
            path, [{key: list(cell) if isinstance(cell, tuple) else cell for key, cell in row.items()} for row in rows]
        )

    def __str__(self) -> str:
        return "\n".join(
            [f"{self.verdict}: {self.reason}" + f" ({self._sides})" * bool(self._sides), *self._about_layers]
        )

    def __repr__(self) -> str:
        return f"<Comparison {self}>"

    def _need_layers(self) -> LayerScan:
        if self._scan is None:
            raise InputError(
                "This comparison has no layers; wb.compare(..., layers=True) finds them.", code="no-layers"
            )
        return self._scan

    @property
    def _sides(self) -> str:
        return f"{self.candidate} against {self.reference}" if self.reference else ""

    @property
    def _about_layers(self) -> list[str]:
        if self.first_divergence:
            return [f"First divergence: {self.first_divergence}."]
        faded = sum(layer.status == "introduced" for layer in self.layers)
        but = f" A difference in {count(faded, 'layer')} fades before the outputs." * bool(faded)
        return [f"No divergence in {count(len(self.layers), 'layer')}.{but}"] if self.layers else []

    def _facts(self) -> dict[str, Any]:
        """Give all but the arrays, for JSON."""
        facts = {name: getattr(self, name) for name in ("verdict", "reason", "reference", "candidate", "trials")}
        facts["outputs"] = [output._row() for output in self.outputs]
        facts["first_divergence"] = self.first_divergence and self.first_divergence._row()
        return facts | {"layers": [layer._row() for layer in self.layers]}

    def _table(self) -> tuple[list[str], list[list[str | None]]]:
        """Give the outputs' figures as text, less the columns that would be empty."""
        rows = [_cells(output) for output in self.outputs]
        columns = [key for key in (rows[0] if rows else ()) if any(row[key] is not None for row in rows)]
        return columns, [[row[key] for key in columns] for row in rows]

    def _repr_html_(self) -> str:
        sides = [f"{self._sides}.", f"Tried on: {'; '.join(self.trials) or 'nothing'}."] if self._sides else []
        return card(f"{self.verdict}: {self.reason}", [*self._about_layers, *sides, *self.findings], *self._table())


def _cells(output: OutputComparison) -> dict[str, str | None]:
    row = output._row()
    return {
        "output": output.name,
        "verdict": output.verdict,
        "largest error": _text(output.max_error, ".3g"),
        "at": None if output.worst_position is None else str(list(output.worst_position)),
        "mean error": _text(output.mean_error, ".3g"),
        "relative L2": _text(output.relative_l2, ".3g"),
        "cosine": _text(output.cosine, ".6f"),
        "outside": _percent(output.share_outside),
        "top-1": _percent(row["top_1_agreement"]),
        "top-5": _percent(row["top_5_agreement"]),
        "NaN": "{:,} → {:,}".format(*output.nans) if any(output.nans) else None,
        "inf": "{:,} → {:,}".format(*output.infs) if any(output.infs) else None,
        "measured on": output.trial,
    }


def _text(number: float | None, style: str) -> str | None:
    return None if number is None else format(number, style)


def _percent(share: float | None) -> str | None:
    if share is None:
        return None
    return f"{100 * share:.3g}%" if share == 1 or share < 0.9995 else ">99.9%"
