"""Finding out which TensorRT is installed, without importing it."""

from __future__ import annotations

import importlib.util
import sys

from workbench.options.build import BuildSettings

PRODUCTS = {"tensorrt": "TensorRT", "tensorrt_rtx": "TensorRT-RTX"}
EDITIONS = {"tensorrt": "Classic TensorRT", "tensorrt_rtx": "TensorRT-RTX"}
INSTALLS = {"tensorrt": "pip install 'tensorrt>=10,<12'", "tensorrt_rtx": "pip install tensorrt-rtx"}
_MODULE_OF_BUILDER = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}


def installed_modules() -> list[str]:
    """List the installed TensorRT packages, classic first. A plain folder of such a name is none."""
    specs = {module: importlib.util.find_spec(module) for module in PRODUCTS}
    return [module for module, spec in specs.items() if spec and spec.origin]


def modules_for(builder: str) -> list[str]:
    """List the installed packages that the option ``builder`` allows."""
    return [module for module in installed_modules() if _MODULE_OF_BUILDER.get(builder, module) == module]


def why_no_tensorrt(*, builder: str = "auto") -> str | None:
    """Return why `build` can't work on this machine, or None if it can. ``builder`` is the option of `build`."""
    builder = builder if builder == "auto" else BuildSettings(builder=builder).builder  # type: ignore[arg-type]
    if modules_for(builder):
        return None
    module = _MODULE_OF_BUILDER.get(builder)
    if sys.platform == "darwin":
        advice = "NVIDIA has none for macOS: save the ONNX file, and build it on Linux or Windows"
    elif module == "tensorrt":
        advice = f"`{INSTALLS[module]}` adds it. It needs a GPU; for another machine, use `workbench bundle`"
    else:
        advice = f"`{INSTALLS['tensorrt_rtx']}` adds it"
    return f"{EDITIONS[module] if module else 'TensorRT'} is not installed, so no engine can be built here; {advice}."
