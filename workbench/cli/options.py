"""The flags that stand for the options of `load` and `export`."""

from __future__ import annotations

import inspect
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
