"""The options of `build`."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Gt, Interval

from workbench.files import as_path
from workbench.inputs.parsing import parse_list, unquoted
from workbench.options.checking import checked
from workbench.options.definition import option
from workbench.options.shape_ranges import Profile, read_profiles


def _read_choice(given: Any) -> Any:
    return given.strip().lower().replace("+", "_plus").replace("-", "_") if isinstance(given, str) else given


def _read_builder(given: Any) -> Any:
    choice = _read_choice(given)
    return {"tensorrt_rtx": "rtx", "classic": "tensorrt"}.get(choice, choice) if isinstance(choice, str) else choice


def _read_targets(given: Any) -> Any:
    items = given if isinstance(given, list | tuple) else parse_list(str(given))
    targets = [re.sub(r"^(?:sm_?)?(\d+)\.?(\d)$", r"sm\1\2", str(item).strip().lower()) for item in items]
    for target in targets:
        if not re.fullmatch(r"sm\d+|current", target):
            raise ValueError(f"{target!r} is no compute capability such as sm86 or 8.6")
    return sorted(set(targets))


def _read_size(given: Any) -> Any:
    """Read 2G, 2GB and 2GiB alike, as trtexec and Polygraphy do."""
    size = given
    if isinstance(given, str):
        match = re.fullmatch(r"([\d.]+)\s*([kmgt])i?b?", given.strip(), re.I)
        if match:
            size = int(float(match[1]) * 1024 ** ("kmgt".index(match[2].lower()) + 1))
        elif re.fullmatch(r"-?\d+(\.0*)?", given.strip()):
            size = float(given)
        else:
            raise ValueError("it takes bytes, or a size such as 2GiB")
    if isinstance(size, numbers.Real) and not 2**16 <= float(size) < 2**63:
        raise ValueError(f"{float(size):.0f} would be bytes; give a unit, as in 2GiB")
    return size


def read_path(given: Any) -> Any:
    """Read a path that may have been pasted with quotes, or start with ``~``."""
    return as_path(unquoted(os.fspath(given))) if isinstance(given, str | os.PathLike) else given


def _read_paths(given: Any) -> Any:
    if isinstance(given, os.PathLike):
        given = [given]
    elif isinstance(given, str):
        given = parse_list(given)
    return [read_path(item) for item in given] if isinstance(given, Iterable) else given


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    """The settings that a kit takes along. Each value is checked and converted to its type when they are made."""

    shapes: list[Profile] = option(
        None,
        "One optimization profile, as in 'min=x:1x8 opt=x:2x8 max=x:4x8' or x:1x8.",
        doc="For each dynamic input, its smallest, usual and largest shape; or a list of such profiles. A range is "
        "proposed for an input that is left out, and reported in the engine's findings.",
        repeat="list",
        read=read_profiles,
    )
    builder: Literal["auto", "tensorrt", "rtx"] = option(
        "auto",
        "tensorrt for classic TensorRT, rtx for TensorRT-RTX, or auto for classic if it and a GPU are here.",
        label="TensorRT",
        choices={"as this machine allows": "auto", "classic TensorRT": "tensorrt", "TensorRT-RTX": "rtx"},
        read=_read_builder,
    )
    optimization_level: Annotated[int, Interval(ge=0, le=5)] = option(
        3,
        "How hard TensorRT looks for fast kernels: from 0, the quickest to build, to 5. By default 3.",
        label="Optimization",
        choices={"3, the default": 3} | {str(level): level for level in (0, 1, 2, 4, 5)},
        number=int,
    )
    compatibility: Literal["auto", "ampere_plus", "none"] = option(
        "auto",
        "ampere_plus for any GPU from Ampere on, none for this kind of GPU alone, or auto for ampere_plus if this GPU "
        "allows it. Classic TensorRT only.",
        label="Runs on",
        choices={"as this GPU allows": "auto", "any GPU from Ampere on": "ampere_plus", "this kind of GPU": "none"},
        read=_read_choice,
    )
    targets: tuple[str, ...] = option(
        (),
        "The compute capabilities to build for, such as sm86,sm89. TensorRT-RTX only.",
        label="RTX targets",
        hint="sm86, sm89",
        repeat="lines",
        read=_read_targets,
    )
    workspace: int | None = option(
        None, "The most scratch memory for a layer: bytes, or a size such as 2GiB.", hint="2GiB", read=_read_size
    )
    tf32: bool = option(
        True,
        "Keep all digits in fp32 matrix products.",
        doc="Let fp32 matrix products round their inputs to 10 bits, as TensorRT does by default.",
        label="TF32",
    )

    def __post_init__(self) -> None:
        for name, value in checked(type(self), vars(self)).items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True, kw_only=True)
class BuildSettings(EngineSettings):
    """The settings of a TensorRT build, with those that only mean something on this machine."""

    timing_cache: Path | None = option(
        None,
        "A file that makes later builds quicker. Classic TensorRT only.",
        hint="timing.cache",
        is_path=True,
        read=read_path,
    )
    plugins: tuple[Path, ...] = option(
        (),
        "Plugin libraries to load, and to put into the engine. Loading one runs its code.",
        hint="libmy_plugin.so, which is run",
        is_path=True,
        repeat="list",
        flag="--plugin",
        read=_read_paths,
    )
    timeout: Annotated[float, Gt(0)] | None = option(
        None, "Seconds after which TensorRT is stopped.", label="Time limit", hint="seconds", number=float
    )


@dataclass(frozen=True, kw_only=True)
class BuildOptions(BuildSettings):
    """The settings, and what `build` does about an engine that is there already."""

    rebuild: bool = option(False, "Build even if the engine is up to date.", label="Build even if it is up to date")


# How trtexec and tensorrt_rtx spell a setting that is not at its default. engines/trtexec.py has the settings whose
# flags depend on which TensorRT builds.
TRTEXEC_FLAGS: dict[str, Callable[[Any], str]] = {
    "optimization_level": lambda level: f"--builderOptimizationLevel={level}",
    "tf32": lambda _: "--noTF32",
    "workspace": lambda size: f"--memPoolSize=workspace:{size / 2**20:.10g}",  # MiB; 10.0 misreads a unit
}
