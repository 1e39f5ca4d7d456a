"""The parts of a comparison as rows, tables and sentences, for notebooks, reports, CSV and JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from workbench.comparison.tensor_results import LayerComparison, OutputComparison, batches_of, holds_scores, metrics_of
from workbench.display import count
from workbench.errors import listing

_OVERALL = ("max_error", "mean_error", "relative_l2", "share_outside")


def output_row(output: OutputComparison) -> dict[str, Any]:
    """Return an output's verdict and metrics as plain data, without its arrays."""
    row = {name: getattr(output, name) for name in ("name", "verdict", "reason", "trial")}
    row["shape"] = output.reference.shape
    row |= metrics_of(output)
    for k in (1, 5):
        row[f"top_{k}_agreement"] = _top_k_agreement(output, k)
    overall = output.overall
    row |= {f"overall_{name}": getattr(overall, name) for name in _OVERALL}
    for k in (1, 5):
        row[f"overall_top_{k}_agreement"] = _top_k_agreement(output, k, overall=True)
    return row


def layer_row(layer: LayerComparison) -> dict[str, Any]:
    """Return a layer's status, origin and metrics as plain data."""
    names = ("name", "counterpart", "status", "reason", "shape", "node", "op_type", "module")
    row = {name: getattr(layer, name) for name in names}
    row["source"] = str(layer.source) if layer.source else None
    return row | metrics_of(layer)


def output_table(outputs: Sequence[OutputComparison]) -> tuple[list[str], list[list[str | None]]]:
    """Return the column names and the rows of the outputs' metrics as text. Empty columns are left out."""
    if not outputs:
        return [], []
    rows = [_cells(output) for output in outputs]
    columns = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    return columns, [[row[key] for key in columns] for row in rows]


def describe_sides(reference: str, candidate: str) -> str:
    """Say what was compared with what, given both labels. The text is empty if there was no reference."""
    return f"{candidate} against {reference}" if reference else ""


def describe_coverage(trials: Sequence[str], sizes: Mapping[str, Sequence[int]]) -> str:
    """Say which inputs were tried, and which sizes of each dynamic axis. Empty if nothing ran."""
    text = f"Tried on: {listing(trials, 30, '; ')}." if trials else ""
    if sizes:
        text += f" Sizes: {'; '.join(f'{axis} at {listing(map(str, tried))}' for axis, tried in sizes.items())}."
    return text


def describe_layers(layers: Sequence[LayerComparison], first_divergence: LayerComparison | None) -> list[str]:
    """Sum up the layers in one line, or in none if no layers were compared."""
    if first_divergence:
        return [f"First divergence: {first_divergence}."]
    if not layers:
        return []
    line = f"No divergence in {count(len(layers), 'layer')}."
    faded = sum(layer.status == "introduced" for layer in layers)
    if faded:
        line += f" A difference in {count(faded, 'layer')} fades before the outputs."
    return [line]


def _top_k_agreement(output: OutputComparison, k: int, *, overall: bool = False) -> float | None:
    return output.top_k_agreement(k, overall=overall) if holds_scores(output) else None


def _cells(output: OutputComparison) -> dict[str, str | None]:
    has_several = len(batches_of(output)) > 1
    return {
        "output": output.name,
        "verdict": output.verdict,
        "largest error": _text(output.max_error, ".3g"),
        "at": None if output.worst_position is None else str(list(output.worst_position)),
        "mean error": _text(output.mean_error, ".3g"),
        "relative L2": _text(output.relative_l2, ".3g"),
        "cosine": _text(output.cosine, ".6f"),
        "outside": _percent(output.share_outside),
        "top-1": _percent(_top_k_agreement(output, 1)),
        "top-5": _percent(_top_k_agreement(output, 5)),
        "NaN": "{:,} → {:,}".format(*output.nans) if any(output.nans) else None,
        "inf": "{:,} → {:,}".format(*output.infs) if any(output.infs) else None,
        "tolerance": _text(output.tolerance, "g"),
        "measured on": output.trial,
        "top-1, all inputs": _percent(_top_k_agreement(output, 1, overall=True)) if has_several else None,
    }


def _text(number: float | None, style: str) -> str | None:
    return None if number is None else format(number, style)


def _percent(share: float | None) -> str | None:
    if share is None:
        return None
    return f"{100 * share:.3g}%" if share == 1 or share < 0.9995 else ">99.9%"
