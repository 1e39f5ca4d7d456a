"""What was measured on real inputs, as an edit's argument: the scale of each activation, and how it is prepared."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import pydantic
import xxhash

from workbench.edits.arguments.literals import Argument
from workbench.edits.quantization.layers import Layer
from workbench.inputs.batches import Batch
from workbench.inputs.tensors import Array


def _vector(given: Any) -> Array:
    stored = isinstance(given, str)
    values = np.frombuffer(base64.b64decode(given, validate=True), "<f4") if stored else np.asarray(given, "<f4")
    if values.ndim != 1 or not np.isfinite(values).all():
        raise ValueError("it must be a list of finite numbers")
    return values


_Vector = Annotated[
    Any, pydantic.PlainValidator(_vector), pydantic.PlainSerializer(lambda array: base64.b64encode(array).decode())
]
_Scale = Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]


class Site(pydantic.BaseModel, frozen=True, extra="forbid", defer_build=True):
    """An activation that some layers read. They get ``(x - shift) / smoothing``, rounded to multiples of ``scale``.

    Attributes:
        layers: Their names.
        mean: The mean of each channel.
        rounded_mean: The mean of what the layers get. The two give the correction of their biases.
    """

    layers: tuple[str, ...]
    scale: _Scale
    shift: _Vector | None = None
    smoothing: _Vector | None = None
    mean: _Vector
    rounded_mean: _Vector

    @property
    def is_plain(self) -> bool:
        """Whether the activation is quantized as it is."""
        return self.shift is None and self.smoothing is None


class _Stored(pydantic.BaseModel, frozen=True, extra="forbid", defer_build=True):
    sites: tuple[Site, ...]
    skips: dict[str, _Scale]
    weights: str


class Calibration(Argument):
    """The ``sites``, the scales of the residual connections (``skips``) by layer, and a hash of the ``weights``.

    Attributes:
        batches: Some of the inputs, to check later edits on. They are not stored.
    """

    def __init__(
        self, sites: Sequence[Site], skips: Mapping[str, float], weights: str, batches: Sequence[Batch] = ()
    ) -> None:
        self.sites = tuple(sites)
        self.skips = dict(skips)
        self.weights = weights
        self.batches = tuple(batches)

    @property
    def layers(self) -> list[str]:
        """The names of the layers that it has scales for."""
        return [name for site in self.sites for name in site.layers]

    def python(self, arrays: dict[str, Any] | None) -> str:
        if arrays is None:
            return "quantized.edit.calibration"  # stands for the user's result
        name = f"values_{len(arrays)}"
        arrays[name] = np.frombuffer(json.dumps(self.json()).encode(), np.uint8)
        return f"arrays[{name!r}]"

    def json(self) -> Any:
        return _Stored(sites=self.sites, skips=self.skips, weights=self.weights).model_dump(
            mode="json", exclude_none=True
        )

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Calibration) and self.json() == other.json())

    def __hash__(self) -> int:
        return hash(self.weights)


def as_calibration(given: Any) -> Calibration:
    """Read a calibration as a recipe or a script stores it."""
    if isinstance(given, Calibration):
        return given
    try:
        stored = _Stored.model_validate(json.loads(given.tobytes()) if isinstance(given, np.ndarray) else given)
    except ValueError as error:
        raise ValueError("it must come from wb.quantize, and be whole") from error
    return Calibration(stored.sites, stored.skips, stored.weights)


def hash_of(layers: Iterable[Layer]) -> str:
    """Sum up the weights of some layers."""
    digest = xxhash.xxh3_128()
    for layer in sorted(layers, key=lambda layer: layer.name):
        digest.update(layer.stored.tobytes())
    return digest.hexdigest()
