"""Every use of torch's private API. A test fails when one of them moves."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch.fx.proxy
from torch.utils import _python_dispatch

from workbench.findings import is_model_code

TorchDispatchMode: Any = _python_dispatch.TorchDispatchMode


@contextlib.contextmanager
def whole_stack_traces() -> Iterator[None]:
    """Record every frame of the model's code. torch keeps only those of methods named ``forward``."""

    def keep(_: Any, stack: traceback.StackSummary) -> traceback.StackSummary:
        return traceback.StackSummary.from_list(model_frames(list(stack)))

    with mock.patch.object(torch.fx.proxy.TracerBase, "_filter_traceback_frames", keep):
        yield


def model_frames(stack: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    """Keep the frames, from the call into the model on, of its own code and of torch.nn's layers."""
    paths = [frame.filename.replace("\\", "/") for frame in stack]
    entries = [index for index, path in enumerate(paths) if path.endswith("workbench/models/signature.py")]
    return [
        frame
        for frame, path in list(zip(stack, paths, strict=True))[entries[0] if entries else len(stack) :]
        if is_model_code(path) or (frame.name == "forward" and "/torch/nn/modules/" in path)
    ]


@contextlib.contextmanager
def one_capture_attempt() -> Iterator[None]:
    """Stop the ONNX exporter from retrying a failed capture with Dynamo, which doubles the wait and the log."""
    from torch.onnx._internal.exporter import _capture_strategies as strategies

    with mock.patch.object(strategies, "CAPTURE_STRATEGIES", (strategies.TorchExportNonStrictStrategy,)):
        yield


def without_wrappers(module: torch.nn.Module) -> torch.nn.Module:
    """Give the module inside torch.compile and DataParallel."""
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return without_wrappers(module.module)
    inner = module._modules["_orig_mod"] if "_orig_mod" in module._modules else None  # noqa: SIM401
    return module if inner is None else without_wrappers(inner)
