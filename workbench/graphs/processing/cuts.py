"""The mark on a graph whose post-processing was cut off. It names the tensor behind each of the new outputs."""

from __future__ import annotations

import json
from collections.abc import Mapping

import onnx_ir as ir

from workbench.logs import ignoring

_KEY = "onnx-workbench.cut.1"  # of an ONNX model


def note_cut(model: ir.Model, tensors: Mapping[str, str]) -> None:
    """Note the old name of each new output. Mutates the model."""
    model.metadata_props[_KEY] = json.dumps(dict(tensors))


def cut_of(model: ir.Model) -> dict[str, str]:
    """Return what `note_cut` was given, which is empty for a whole graph."""
    with ignoring(ValueError, AttributeError, outcome="The model's damaged mark of a cut is not used."):
        return {name: str(old) for name, old in json.loads(model.metadata_props.get(_KEY, "{}")).items()}
    return {}
