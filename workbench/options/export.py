"""The options of `export`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.number_formats import HALF_FORMATS
from workbench.options.definition import option

GivenAxes = Mapping[str, Mapping[int, str] | Sequence[int]] | str | bool | None
GivenNames = Sequence[str] | Mapping[str, str] | str | None


@dataclass(frozen=True, kw_only=True, eq=False)
class ExportOptions:
    """How to export a model to ONNX. The values are as the user gave them, since checking most needs the model."""

    dynamic: GivenAxes = option(
        None,
        "The axes whose size may vary: auto, or INPUT:AXIS=NAME as in image:0=batch,2=height.",
        doc='The axes whose size may vary, such as ``{"image": {0: "batch"}}``. True picks the usual ones.',
        label="Dynamic axes",
        hint="auto, or image:0=batch,2=height",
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
        "Any of translations, eager_attention, no_cache, freeze_sizes and freeze_values. The doctor finds those that "
        "a model needs.",
        hint="translations, eager_attention, freeze_sizes",
        repeat="lines",
    )
