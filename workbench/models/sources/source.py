"""What every source returns, and helpers that the sources share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from workbench.findings import Finding
from workbench.inputs.images import Preparation
from workbench.inputs.picture_settings import PictureSettings


@dataclass(frozen=True)
class Usage:
    """How a module is meant to be called, as far as its config says.

    Attributes:
        example: Example arguments by parameter name.
        settings: Arguments that are added to the user's example too, unless that has them.
        free_axes: The axes that ``dynamic=True`` makes dynamic.
        prepare_image: How a picture becomes an input.
        positional: The parameters that can't be given by keyword.
        left_out: Optional inputs that the example lacks, although they bring data of their own.
        alternatives: Makes the usages to try next, if the model fails on this one's example.
        picture: What ``prepare_image`` does, as numbers.
    """

    example: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    free_axes: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    prepare_image: Preparation | None = None
    positional: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    alternatives: Callable[[], Iterable[Usage]] = tuple
    picture: PictureSettings | None = None


@dataclass(frozen=True)
class Loaded:
    """A module as its source gave it.

    Attributes:
        usage: How to call it, if the source knows better than the module's own config.
        method: The method to call, unless the user names one.
        missing: The weights that the source lacked, and that are therefore random.
    """

    module: torch.nn.Module
    name: str
    usage: Usage | None = None
    method: str = "forward"
    missing: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


def noise(*shape: int) -> torch.Tensor:
    """Draw the same normal values each time, and leave the global random state alone."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def indices(limit: int, *shape: int) -> torch.Tensor:
    """Draw the same integers below ``limit`` each time."""
    return torch.randint(limit, shape, generator=torch.Generator().manual_seed(0))
