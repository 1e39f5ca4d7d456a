"""The flags that several commands share. Those of `load`, `export` and `build` derive from their options."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from workbench.cli.output import showing_log
from workbench.options.build import EngineSettings
from workbench.options.definition import Option, options_of

Source = Annotated[
    str,
    typer.Argument(
        help="A file, a folder, file.py:factory, pkg.module:factory, hf:ID, hf:ID/path/file.onnx, "
        "or timm:, torchvision:, demo:NAME."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Trust = Annotated[bool, typer.Option("--trust", help="Allow files that can run code.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace files that are not earlier outputs of the same kind.")
]
Inputs = Annotated[
    list[Path] | None,
    typer.Option(
        help="A .npz file of inputs by name, a folder of those or of pictures or sounds, or a .txt file. Repeatable."
    ),
]
Metric = Annotated[
    str | None,
    typer.Option(help="Judge by top1, accuracy, cosine, mask_iou or detections. --tolerance is then the drop allowed."),
]
Command = Callable[..., None]

_BOUNDS = {"min": "smallest", "opt": "usual", "max": "largest"}
_VERBOSE = Annotated[bool, typer.Option("--verbose", "-v", help="Print the log on stderr, with ignored errors.")]


def with_flags(*option_sets: type) -> Callable[[Command], Command]:
    """Add ``--verbose`` to a command, and a flag for each option of some sets. It reads them with `given`."""
    added = [_parameter(name, item) for options in option_sets for name, item in options_of(options).items()]
    if any(issubclass(options, EngineSettings) for options in option_sets):
        added += map(_bound_parameter, _BOUNDS)
    added.append(_keyword("verbose", _VERBOSE, False))

    def decorate(command: Command) -> Command:
        own = inspect.signature(command, eval_str=True).parameters

        def run(**values: Any) -> None:
            with showing_log(values["verbose"]):
                command(**{name: values[name] for name in own})

        run.__name__ = command.__name__
        run.__doc__ = command.__doc__
        run.__signature__ = inspect.Signature([*own.values(), *added])  # type: ignore[attr-defined]
        return run

    return decorate


def given(context: typer.Context, option_set: type) -> dict[str, Any]:
    """Return the flags of a set that were used, as keywords. The library reads their text, as it does for forms."""
    values = dict(context.params)
    if "min_shapes" in values:
        values["shapes"] = [*(values["shapes"] or ()), *_profiles_from_bounds(values)]
    keywords: dict[str, Any] = {}
    for name, item in options_of(option_set).items():
        value = values[name]
        if isinstance(item.default, bool):
            if value:
                keywords[name] = not item.default
        elif item.repeat:
            if value:
                keywords[name] = "\n".join(value) if item.repeat == "lines" else list(value)
        elif value is not None:
            keywords[name] = value
    return keywords


def runnable(sources: list[str], load_options: dict[str, Any]) -> list[Any]:
    """Load what is to be run. The load options apply to PyTorch models, and to ONNX files only if there is none."""
    from workbench.engines.engine import SUFFIXES
    from workbench.loading.load import load
    from workbench.runners.tensorrt import TensorRT

    run_as_they_are = (".npz", *SUFFIXES)
    has_pytorch_model = not all(source.lower().endswith((*run_as_they_are, ".onnx")) for source in sources)
    subjects: list[Any] = []
    for source in sources:
        if source.lower().endswith(SUFFIXES):
            subjects.append(TensorRT(source, trust=bool(load_options.get("trust"))))
        elif source.lower().endswith(run_as_they_are):
            subjects.append(source)
        elif source.lower().endswith(".onnx") and has_pytorch_model:
            subjects.append(load(source))
        else:
            subjects.append(load(source, **load_options))
    return subjects


def _parameter(name: str, item: Option) -> inspect.Parameter:
    dashed = name.replace("_", "-")
    usual_flag = f"--no-{dashed}" if item.default is True else f"--{dashed}"
    flag = item.flag or usual_flag
    if isinstance(item.default, bool):
        return _keyword(name, Annotated[bool, typer.Option(flag, help=item.help)], False)
    if item.repeat:
        return _keyword(name, Annotated[list[str] | None, typer.Option(flag, help=f"{item.help} Repeatable.")], None)
    return _keyword(name, Annotated[(item.number or str) | None, typer.Option(flag, help=item.help)], None)


def _bound_parameter(bound: str) -> inspect.Parameter:
    """Make a flag that gives one bound of ``shapes``, spelt as for Polygraphy and as for trtexec."""
    text = f"The {_BOUNDS[bound]} shapes, as in audio:1x1000,mask:[1,1000]."
    flag = typer.Option(f"--{bound}-shapes", f"--{bound}Shapes", help=text)
    return _keyword(f"{bound}_shapes", Annotated[list[str] | None, flag], None)


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _profiles_from_bounds(values: Mapping[str, Any]) -> list[str]:
    """Join the n-th use of each bound's flag into the n-th profile, as Polygraphy does."""
    uses = [values[f"{bound}_shapes"] or () for bound in _BOUNDS]
    return [
        " ".join(f"{bound}={text}" for bound, text in zip(_BOUNDS, texts, strict=True) if text)
        for texts in itertools.zip_longest(*uses)
    ]
