"""The files that saving a graph writes, and whether the ones that are there may be replaced."""

from __future__ import annotations

import functools
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from workbench.file_kinds import FileKind, head_of, holds
from workbench.graphs.io import wire
from workbench.graphs.traversal import proto_tensors
from workbench.logs import ignoring
from workbench.saving.journal import is_scratch
from workbench.saving.rule import Output, unless

WEIGHTS_MARK = b"onnx-workbench weights"  # begins a weights file, so that it is known as ours once its model is gone


def onnx_outputs(path: Path, *, has_weights_file: bool) -> list[Output]:
    """Describe an ONNX file that is to be written, and then its weights file if it has one."""
    model = Output(path, unless(functools.partial(holds, FileKind.ONNX), "an ONNX file"))
    if not has_weights_file:
        return [model]
    return [model, Output(path.parent / f"{path.name}.data", functools.partial(_objection_to_weights, path))]


def _objection_to_weights(model: Path, weights: Path) -> str | None:
    for other in sorted(weights.parent.iterdir()):
        if other.resolve() != model.resolve() and not is_scratch(other) and _reads(other, weights):
            return f"holds the weights of {other.name}"
    if _reads(model, weights) or head_of(weights).startswith(WEIGHTS_MARK):
        return None
    return f"is there already, and doesn't hold the weights of {model.name}"


def _reads(model: Path, weights: Path) -> bool:
    """Return whether a file is an ONNX model that keeps any weight in another file. Backups may have any name."""
    with ignoring(OSError, DecodeError, outcome=f"{model} is no readable model, so it needs no weights."):
        if not model.is_file() or not head_of(model).startswith(wire.FIRST_BYTE):
            return False
        with model.open("rb") as file:
            skeleton = onnx.load_model_from_string(wire.read_without_weights(file, model.stat().st_size))
        entries = (entry for tensor in proto_tensors(skeleton) for entry in tensor.external_data)
        locations = {entry.value for entry in entries if entry.key == "location"}
        return any((model.parent / location).resolve() == weights.resolve() for location in locations)
    return False
