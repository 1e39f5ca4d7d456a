"""The flags that stand for the options of `load` and `export`."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Source = Annotated[
    str, Argument(help="A file, a folder, file.py:factory, pkg.module:factory, or hf:, timm:, torchvision:, demo:NAME.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Inputs = Annotated[list[Path] | None, Option(help="A .npz file of inputs by name, or a folder of them. Repeatable.")]

Example = Annotated[
    list[str] | None, Option(help="[NAME=]SHAPE such as 1x3x224x224, or a .npy, .npz, picture or folder. Repeatable.")
]
Weights = Annotated[str | None, Option(help="A checkpoint or safetensors file, FILE:KEY, or 'random'.")]
Method = Annotated[str | None, Option(help="The method to call in place of forward.")]
Outputs = Annotated[list[str] | None, Option(help="The outputs to keep, with commas between them.")]
Trust = Annotated[bool, Option("--trust", help="Allow files that can run code.")]
Config = Annotated[
    list[str] | None, Option(help="A factory's arguments: a YAML or JSON file, or KEY=VALUE. Repeatable.")
]
Subfolder = Annotated[str | None, Option(help="The part of a pipeline, such as vae.")]
Cache = Annotated[bool, Option("--cache", help="Give a transformers model a KV cache.")]
AllowMissing = Annotated[bool, Option("--allow-missing", help="Go on although needed weights did not load.")]
Device = Annotated[str | None, Option(help="Where PyTorch runs the model, such as cuda.")]

Dynamic = Annotated[list[str] | None, Option(help="auto, or INPUT:AXIS=NAME as in image:0=batch,2=height. Repeatable.")]
Opset = Annotated[int | None, Option(help="The ONNX opset.")]
Exporter = Annotated[str | None, Option(help="default or legacy.")]
InputNames = Annotated[list[str] | None, Option(help="Names for all inputs, or OLD=NEW, with commas between them.")]
OutputNames = Annotated[list[str] | None, Option(help="The same for the outputs.")]
Autocast = Annotated[str | None, Option(help="Run the reference under autocast: float16 or bfloat16.")]

Shapes = Annotated[
    list[str] | None, Option(help="One profile, as in 'min=x:1x8 opt=x:2x8 max=x:4x8' or x:1x8. Repeat for more.")
]
MinShapes, OptShapes, MaxShapes = (
    Option(f"--{bound}-shapes", f"--{bound}Shapes", help=f"The {word} shapes, as in audio:1x1000,mask:[1,1000].")
    for bound, word in (("min", "smallest"), ("opt", "usual"), ("max", "largest"))
)

BUILD = {
    "shapes": Shapes,
    "min_shapes": Annotated[list[str] | None, MinShapes],
    "opt_shapes": Annotated[list[str] | None, OptShapes],
    "max_shapes": Annotated[list[str] | None, MaxShapes],
    "optimization_level": Annotated[int | None, Option(help="From 0 to 5. By default 3.")],
    "compatibility": Annotated[str | None, Option(help="auto, ampere_plus or none. Classic TensorRT only.")],
    "targets": Annotated[list[str] | None, Option(help="Compute capabilities such as sm86,sm89. TensorRT-RTX only.")],
    "workspace": Annotated[str | None, Option(help="The most scratch memory for a layer, such as 2GiB.")],
    "no_tf32": Annotated[bool, Option("--no-tf32", help="Keep all digits in fp32 products.")],
    "timing_cache": Annotated[
        str | None, Option(help="A file that makes later builds quicker. Classic TensorRT only.")
    ],
    "plugins": Annotated[list[str] | None, Option("--plugin", help="A library to load and to embed. Repeatable.")],
    "timeout": Annotated[float | None, Option(help="Seconds after which TensorRT is stopped.")],
    "rebuild": Annotated[bool, Option("--rebuild", help="Build even an engine that is up to date.")],
}
LOAD = {
    "example": Example,
    "weights": Weights,
    "method": Method,
    "outputs": Outputs,
    "trust": Trust,
    "config": Config,
    "subfolder": Subfolder,
    "cache": Cache,
    "allow_missing": AllowMissing,
    "device": Device,
}
EXPORT = {
    "dynamic": Dynamic,
    "opset": Opset,
    "exporter": Exporter,
    "input_names": InputNames,
    "output_names": OutputNames,
    "autocast": Autocast,
    "workarounds": Annotated[list[str] | None, Option(help="Such as translations or eager_attention.")],
}


def with_flags(*groups: Mapping[str, Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command some groups of flags. It finds their values in its context's ``params``."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = inspect.signature(command, eval_str=True).parameters
        added = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                annotation=kind,
                default=False if kind.__origin__ is bool else None,
            )
            for group in groups
            for name, kind in group.items()
        ]

        def run(**flags: Any) -> None:
            command(**{name: flags[name] for name in own})

        run.__name__, run.__doc__ = command.__name__, command.__doc__
        run.__signature__ = inspect.Signature([*own.values(), *added])  # type: ignore[attr-defined]
        return run

    return decorate


def given(flags: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Pick the flags that were used, as the library's options. It reads the text, so the widget takes the same."""
    used = {name: flags[name] for name in names if flags[name] not in (None, [], ()) and flags[name] is not False}
    return {
        name: "\n".join(value) if isinstance(value, list | tuple) and name != "config" else value
        for name, value in used.items()
    }


def build_options(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Give the `BUILD` flags as the options of `build`. The n-th of each bound make one profile, as in Polygraphy."""
    bounds = {bound: flags[f"{bound}_shapes"] or () for bound in ("min", "opt", "max")}
    profiles = list(flags["shapes"] or ())
    for texts in itertools.zip_longest(*bounds.values()):
        profiles.append(" ".join(f"{bound}={text}" for bound, text in zip(bounds, texts, strict=True) if text))
    options = given(flags, [name for name in BUILD if "shapes" not in name and name not in ("no_tf32", "plugins")])
    listed = {"shapes": profiles, "plugins": list(flags["plugins"] or ())}
    return (
        options
        | {name: items for name, items in listed.items() if items}
        | ({"tf32": False} if flags["no_tf32"] else {})
    )
