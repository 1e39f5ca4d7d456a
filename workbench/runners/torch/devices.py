"""What a run on a GPU needs beyond one on the CPU: a known TF32 setting, checked indices, and the GPU's own clock."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from workbench.engines.worker.infer import wall_ms
from workbench.logs import ignoring
from workbench.models.torch_private import TorchDispatchMode

_ALONG_AN_AXIS = frozenset(
    {"gather", "index_select", "index_add", "index_copy", "index_reduce", "scatter", "scatter_add", "scatter_reduce"}
)


@contextlib.contextmanager
def tf32_set(is_on: bool) -> Iterator[None]:
    """Allow or forbid TF32 in the block.

    PyTorch has old flags and new ones, and raises in a model that reads the old while the two disagree.
    """
    backends: Any = torch.backends
    with contextlib.ExitStack() as undo:
        new_flags = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
        for flag in (*new_flags, backends.mkldnn.matmul):  # an old flag sets the CPU's too
            undo.callback(setattr, flag, "fp32_precision", flag.fp32_precision)
        with ignoring(RuntimeError, outcome="The old flag was in disagreement already, so it is not restored."):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        with ignoring(RuntimeError, outcome="The old flag was in disagreement already, so it is not restored."):
            undo.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
        backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = is_on
        for flag in new_flags:
            flag.fp32_precision = "tf32" if is_on else "ieee"
        yield


class IndexGuard(TorchDispatchMode):
    """Raises IndexError as the CPU would. On a GPU a bad index is an assertion, after which the GPU is unusable."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "overloadpacket", func).__name__.strip("_")
        for indices, low, end in _index_ranges(name, args):
            if indices.numel() and not low <= int(indices.min()) <= int(indices.max()) < end:
                raise IndexError(f"index out of range in {name}: the size is {end}")
        return func(*args, **(kwargs or {}))


def _index_ranges(name: str, args: Any) -> Iterator[tuple[torch.Tensor, int, int]]:
    """Yield each tensor of indices that an operator gets, with the range that they must lie in."""
    if name in ("embedding", "embedding_bag", "embedding_bag_forward_only"):
        yield args[1], 0, args[0].shape[0]
    elif name in _ALONG_AN_AXIS and args[0].dim():
        yield args[2], 0, args[0].shape[args[1]]
    elif name == "take":
        yield args[1], -args[0].numel(), args[0].numel()
    elif name in ("index", "index_put", "index_put_impl"):
        axis = 0
        for indices in args[1]:
            is_mask = indices is not None and indices.dtype in (torch.bool, torch.uint8)
            if indices is not None and not is_mask and axis < args[0].dim():
                yield indices, -args[0].shape[axis], args[0].shape[axis]
            axis += indices.dim() if is_mask else 1


@contextlib.contextmanager
def checked_run(device: torch.device) -> Iterator[None]:
    """Run a model for its numbers. TF32's error would be blamed on the other side."""
    if device.type == "cpu":
        yield
        return
    with tf32_set(False), IndexGuard():
        yield


def device_ms(device: torch.device, call: Callable[[], object]) -> float:
    """Return the milliseconds until a call's work is done, on a CUDA device between two events."""
    if device.type == "cpu":
        return wall_ms(call)
    if device.type != "cuda":
        return wall_ms(call) + wall_ms(lambda: torch.accelerator.synchronize(device))
    stream = torch.cuda.current_stream(device)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record(stream)
    call()
    end.record(stream)
    end.synchronize()
    return float(start.elapsed_time(end))
