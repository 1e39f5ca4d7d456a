"""Finding out which TensorRT is installed, without importing it."""

from __future__ import annotations

import importlib.util
import sys

PRODUCTS = {"tensorrt": "TensorRT", "tensorrt_rtx": "TensorRT-RTX"}


def installed_modules() -> list[str]:
    """List the installed TensorRT packages, classic first."""
    return [module for module in PRODUCTS if importlib.util.find_spec(module)]


def why_no_tensorrt() -> str | None:
    """Return why `build` can't work on this machine, or None if it can."""
    if installed_modules():
        return None
    if sys.platform == "darwin":
        advice = "NVIDIA has none for macOS: save the ONNX file, and build it on Linux or Windows"
    else:
        advice = "`pip install tensorrt-rtx` adds it"
    return f"TensorRT is not installed, so no engine can be built here; {advice}."
