"""What can be asked of a build."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from workbench.errors import InputError
from workbench.inputs.parsing import parse_list, unquoted
from workbench.options.shape_ranges import Profile, read_profiles


def _word(given: Any) -> Any:
    return given.strip().lower().replace("+", "_plus").replace("-", "_") if isinstance(given, str) else given


def _targets(given: Any) -> Any:
    items = given if isinstance(given, list | tuple) else parse_list(str(given))
    targets = [re.sub(r"^(?:sm_?)?(\d+)\.?(\d)$", r"sm\1\2", str(item).strip().lower()) for item in items]
    for target in targets:
        if not re.fullmatch(r"sm\d+|current", target):
            raise ValueError(f"{target!r} is no compute capability such as sm86 or 8.6")
    return sorted(set(targets))


def _size(given: Any) -> Any:
    """Read 2G, 2GB and 2GiB alike, as trtexec and Polygraphy do."""
    if isinstance(given, str) and (match := re.fullmatch(r"([\d.]+)\s*([kmgt])i?b?", given.strip(), re.I)):
        return int(float(match[1]) * 1024 ** ("kmgt".index(match[2].lower()) + 1))
    return given


def _plausible(size: int) -> int:
    if not 2**16 <= size < 2**63:
        raise ValueError(f"{size} would be bytes; give a unit, as in 2GiB")
    return size


def _paths(given: Any) -> Any:
    return [given] if isinstance(given, os.PathLike) else parse_list(given) if isinstance(given, str) else given


def _absolute(given: Any, info: pydantic.ValidationInfo) -> Any:
    if not isinstance(given, str | os.PathLike):
        return given
    return Path(info.context or ".", Path(unquoted(os.fspath(given))).expanduser()).absolute()


FilePath = Annotated[Path, BeforeValidator(_absolute)]  # a relative one starts at the folder in the context


class BuildOptions(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The options of `build`, which describes them."""

    shapes: Annotated[list[Profile], BeforeValidator(read_profiles)] = []
    optimization_level: Annotated[int, Field(ge=0, le=5)] = 3
    compatibility: Annotated[Literal["auto", "ampere_plus", "none"], BeforeValidator(_word)] = "auto"
    targets: Annotated[tuple[str, ...], BeforeValidator(_targets)] = ()
    workspace: Annotated[int, BeforeValidator(_size), AfterValidator(_plausible)] | None = None
    tf32: bool = True
    timing_cache: FilePath | None = None
    plugins: Annotated[tuple[FilePath, ...], BeforeValidator(_paths)] = ()
    timeout: Annotated[float, Field(gt=0)] | None = None

    @classmethod
    def read(cls, **options: Any) -> BuildOptions:
        """Check a person's options, or raise InputError."""
        try:
            return cls(**options)
        except pydantic.ValidationError as error:
            raise InputError(complaint(error), code="bad-option") from None


def complaint(error: pydantic.ValidationError) -> str:
    """Say in a sentence what is wrong with the first bad option."""
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    return f"{first['loc'][0]} can't be {str(first['input'])[:60]!r}: {reason}."
