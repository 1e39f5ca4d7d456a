"""The options of `export`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.number_formats import HALF_FORMATS
from workbench.options.definition import option

GivenRanges = Mapping[str, Sequence[float | None]] | str | None
GivenAxes = Mapping[str, Mapping[int, Any] | Sequence[Any]] | str | bool | None
GivenNames = Sequence[str] | Mapping[str, str] | str | None


@dataclass(frozen=True, kw_only=True, eq=False)
class ExportOptions:
    """How to export a model to ONNX. The values are as the user gave them, since checking most needs the model."""

    dynamic: GivenAxes = option(
        None,
        "The axes whose size may vary: auto, or INPUT:AXIS=NAME as in image:0=batch,2=height. A name may have a "
        "step and bounds, as in 8*h[32..1024].",
        doc='The axes whose size may vary, such as ``{"image": {0: "batch", 2: "8*h[32..1024]"}}``. A name may also be '
        "a ``torch.export.Dim``. True picks the usual axes.",
        label="Dynamic axes",
        hint="auto, or image:0=batch,2=8*h[32..1024]",
        repeat="lines",
    )
    opset: int | None = option(
        None,
        "The version of ONNX's operators to use. By default, the exporter chooses.",
        choices={"automatic": None} | {str(opset): opset for opset in range(23, 10, -1)},
        number=int,
    )
    exporter: str | None = option(
        None,
        "Which of PyTorch's exporters to use: default or legacy. TorchScript and opsets below 18 get the legacy one.",
        choices={"automatic": None, "default": "default", "legacy": "legacy"},
    )
    input_names: GivenNames = option(
        None,
        "Other names for the inputs: one for each, or OLD=NEW, with commas between them.",
        doc="Other names for the inputs: a list with one for each, or a dict from old to new.",
        hint="all in order, or old=new",
        repeat="lines",
    )
    output_names: GivenNames = option(
        None, "Other names for the outputs, given in the same way.", hint="all in order, or old=new", repeat="lines"
    )
    autocast: str | None = option(
        None,
        "Run the PyTorch reference under autocast to float16 or bfloat16. The graph is not affected.",
        choices={"off": None} | {name: name for name in HALF_FORMATS},
    )
    workarounds: str | Sequence[str] = option(
        (),
        "Any of translations, eager_attention, detection, no_cache, control_flow, freeze_sizes and freeze_values. "
        "The doctor finds those that a model needs.",
        hint="translations, eager_attention, freeze_sizes",
        repeat="lines",
    )
    inputs: Any = option(
        None,
        "Real inputs to check on: a .npz file, a folder of those or of pictures or sounds, or a .txt file.",
        doc="Real batches to check on in place of made-up values, given as for `compare`.",
        label="Inputs",
        hint="to check on: a .npz or .txt file, or a folder",
        is_path=True,
        repeat="list",
    )
    ranges: GivenRanges = option(
        None,
        "The values that an input can have, as in image=0..1. Made-up values keep to them.",
        doc='The values that inputs can have, such as ``{"image": (0, 1)}``. Made-up values keep to them.',
        label="Valid values",
        hint="image=0..1; depth=0..",
        repeat="lines",
    )
    verify: bool = option(
        True,
        "Skip the check. The graph's verdict is then inconclusive.",
        doc="Check the graph against the model. Without that, its verdict is inconclusive.",
        label="Check",
    )


def axes_as_text(given: GivenAxes) -> GivenAxes:
    """Return the ``dynamic`` option with each ``torch.export.Dim`` written as text."""
    if not isinstance(given, Mapping):
        return given
    written: dict[str, Any] = {}
    for key, axes in given.items():
        has_dims = isinstance(axes, list | tuple) and any(map(_is_dim, axes))
        places = dict(enumerate(axes)) if has_dims else axes
        if isinstance(places, Mapping) and any(map(_is_dim, places.values())):
            texts = {position: _dim_as_text(dim, f"{key}_{position}") for position, dim in places.items()}
            places = {position: text for position, text in texts.items() if text is not None}
        written[key] = places
    return written


def recordable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return export options as a recipe stores them: axes as text, and no inputs but those in files."""
    stored = {name: axes_as_text(value) if name == "dynamic" else value for name, value in options.items()}
    given = stored.get("inputs")
    batches = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(item, str | os.PathLike | None) for item in batches):
        stored.pop("inputs", None)
    return stored


def _is_dim(value: object) -> bool:
    return type(value).__module__.startswith("torch.export")  # importing torch would slow the command line down


def _dim_as_text(dim: Any, unnamed: str) -> Any:
    if not _is_dim(dim):
        return dim
    if getattr(getattr(dim, "type", None), "name", "") == "STATIC":
        return None
    name = getattr(dim, "__name__", unnamed).replace(" ", "")
    root = getattr(dim, "root", dim)
    low = dim.min if root.min else ""  # torch's default is 0, which nobody means
    high = dim.max if isinstance(root.max, int) else ""
    return name if low == high == "" else f"{name}[{low}..{high}]"
