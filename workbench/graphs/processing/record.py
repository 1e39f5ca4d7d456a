"""The list of steps in an ONNX model's metadata. It travels with the file, and on into engines and saved outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir
import pydantic

from workbench.file_formats import FileFormat
from workbench.graphs.processing.steps import Step

FORMAT = FileFormat("onnx-workbench processing", 1, "list of processing steps")
_KEY = "onnx-workbench.processing"


class _Stored(pydantic.BaseModel, defer_build=True):
    format: str = FORMAT.name
    version: int = FORMAT.version
    steps: tuple[Step, ...]


def steps_text(model: ir.Model) -> str:
    """Return a model's steps as JSON, which is empty if there are none."""
    return model.metadata_props.get(_KEY, "")


def as_text(steps: Sequence[Step]) -> str:
    """Write steps as a model has them."""
    return _Stored(steps=tuple(steps)).model_dump_json()


def read_steps(text: str) -> tuple[Step, ...]:
    """Read what `steps_text` returned, or raise LoadError."""
    return FORMAT.read(text.encode(), _Stored, f"The metadata {_KEY}").steps if text else ()


def steps_of(model: ir.Model) -> tuple[Step, ...]:
    """Return a model's steps in the order in which they were added."""
    return read_steps(steps_text(model))


def add_step(model: ir.Model, step: Step) -> None:
    """Note a step. Mutates the model."""
    _write(model, [*steps_of(model), step])


def rename_in_steps(model: ir.Model, names: Mapping[str, str]) -> None:
    """Follow the renaming of inputs or outputs. Mutates the model."""
    _write(model, [step.renamed(names) for step in steps_of(model)])


def drop_steps_cut_off(model: ir.Model) -> None:
    """Forget the steps that no longer lead to an input or an output. Mutates the model."""
    names = {value.name for value in (*model.graph.inputs, *model.graph.outputs)}
    kept = []
    for step in reversed(steps_of(model)):
        if not names.isdisjoint(step.gives):
            kept.append(step)
            names.update(step.takes)
    _write(model, kept[::-1])


def _write(model: ir.Model, steps: Sequence[Step]) -> None:
    if steps:
        model.metadata_props[_KEY] = as_text(steps)
    else:
        model.metadata_props.pop(_KEY, None)
