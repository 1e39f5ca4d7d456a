"""Ordinary sizes for dynamic axes, where nobody has said what they are."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.inputs.tensors import Arrays, TensorInfo

_BATCH, _TOKENS, _IMAGE_SIDE, _SIGNAL, _CHANNELS = 2, 16, 64, 4096, 3


def usual_shapes(inputs: Sequence[TensorInfo], example: Arrays) -> dict[str, tuple[int, ...]]:
    """Choose a shape for each input, the example's where that fits. Axes that share a name get the same size."""
    named: dict[str, int] = {}

    def size(tensor: TensorInfo, position: int) -> int:
        axis = (tensor.shape or ())[position]
        if isinstance(axis, int):
            return axis
        seen = example.get(tensor.name)
        fits = seen is not None and tensor.accepts(seen.shape)
        guess = example[tensor.name].shape[position] if fits else _guess(tensor, position, axis or "")
        return named.setdefault(axis, guess) if axis else guess

    return {tensor.name: tuple(size(tensor, index) for index in range(len(tensor.shape or ()))) for tensor in inputs}


def _guess(tensor: TensorInfo, position: int, name: str) -> int:
    rank = len(tensor.shape or ())
    if "batch" in name.lower() or (position == 0 and rank > 1):
        return _BATCH
    if "channel" in name.lower():
        return _CHANNELS
    if "float" not in tensor.dtype:
        return _TOKENS
    return _SIGNAL if rank <= 2 else _IMAGE_SIDE
