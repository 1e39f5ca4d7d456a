"""Runtimes behind one interface: named arrays in, named arrays out. Each is imported on first use."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.runners.base import Runner as Runner
    from workbench.runners.onnx_runtime import OnnxRuntime as OnnxRuntime
    from workbench.runners.pytorch import PyTorch as PyTorch
    from workbench.runners.saved import Saved as Saved
    from workbench.runners.simulated import Simulated as Simulated
    from workbench.runners.tensorrt import TensorRT as TensorRT

_HOMES = {
    "OnnxRuntime": "onnx_runtime",
    "PyTorch": "pytorch",
    "Runner": "base",
    "Saved": "saved",
    "Simulated": "simulated",
    "TensorRT": "tensorrt",
}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'workbench.runners' has no attribute {name!r}")
        return getattr(importlib.import_module(f"workbench.runners.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
