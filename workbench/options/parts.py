"""The options of `convert_parts`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.options.definition import option


@dataclass(frozen=True, kw_only=True, eq=False)
class PartsChoice:
    """The options that only a conversion in parts has. The values are as the user gave them."""

    parts: Sequence[str] | str | None = option(
        None,
        "A submodule or a method to convert, such as unet or vae.decode. A library's own parts are found.",
        hint="found by themselves, or encoder, vae.decode",
        repeat="lines",
        flag="--part",
    )
    call: Callable[..., Any] | str | None = option(
        None,
        "A function that gets the model, uses it as you will, and returns the result: FILE.py:FUNCTION.",
        hint="net.py:generate",
        is_path=True,
    )
    precision: Mapping[str, str] | str | None = option(
        None,
        "fp32, fp16, bf16, int8, fp8 or int4 for all parts, or PART=PRECISION for one.",
        hint="fp16, or unet=fp16, vae.decode=fp32",
        repeat="lines",
    )
    max_context: int | None = option(
        None,
        "The most tokens that a prompt and its continuation may have. By default 1,024, or the model's own limit.",
        label="Longest context",
        hint="1024 tokens",
        number=int,
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class PartsOptions(PartsChoice):
    """Those, and the ones that the conversion of a whole model has too."""

    inputs: Any = option(
        None,
        "Real inputs for the whole model, such as prompts or sounds.",
        hint="prompts.txt, or a folder of sounds",
        is_path=True,
    )
    tolerance: float | None = option(
        None, "The relative L2 error that a lower precision may cause in a part.", number=float
    )
    allow_narrowing: bool = option(
        False, "Allow fixes that narrow what a part accepts.", label="Allow fixes that narrow what a part accepts"
    )
