"""ONNX Runtime's execution providers: which there are, how they start, and why one doesn't."""

from __future__ import annotations

import functools
import importlib.metadata

import onnx
import onnxruntime as ort

from workbench.errors import first_line, listing
from workbench.findings import Finding
from workbench.runners.runner import ProviderError

CPU = "CPUExecutionProvider"
_SUFFIX = "ExecutionProvider"
_WITH_TENSORRT = ("Tensorrt", "NvTensorRTRTX")
_TRIVIAL = '<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) { y = Neg(x) }'
# Packages that install the module onnxruntime too, each with a provider that only it has.
_OTHER_BUILDS = {
    "onnxruntime-gpu": "CUDA",
    "onnxruntime-directml": "Dml",
    "onnxruntime-openvino": "OpenVINO",
    "onnxruntime-migraphx": "MIGraphX",
}


def short_name(provider: str) -> str:
    """Return a provider's short name, such as ``CUDA``."""
    return provider.removesuffix(_SUFFIX)


def available() -> list[str]:
    """List the short names of the providers that this ONNX Runtime was built with."""
    return [short_name(provider) for provider in ort.get_available_providers()]


def installed_provider(name: str) -> str:
    """Return a provider's full name, or raise RunError if this ONNX Runtime lacks it."""
    wanted = str(name).strip().lower().removesuffix(_SUFFIX.lower())
    for provider in available():
        if provider.lower() == wanted:
            return provider + _SUFFIX
    message = f"This ONNX Runtime has no provider {name!r}; it has {listing(available())}."
    overwritten = overwritten_build()
    fix = f"{overwritten.message} {overwritten.fix}" if overwritten else None
    raise ProviderError(Finding("run", message, fix=fix, code="device-unavailable"))


def overwritten_build() -> Finding | None:
    """Report a build for a GPU that the package onnxruntime has replaced. pip can't know that they share files."""
    for package, provider in _OTHER_BUILDS.items():
        installed = next(iter(importlib.metadata.distributions(name=package)), None)
        if installed and provider not in available():
            message = f"The package onnxruntime has overwritten {package}, whose providers are gone."
            fix = f"pip install --force-reinstall --no-deps {package}=={installed.version}"
            return Finding("run", message, fix=fix, code="missing-package")
    return None


def is_nvidia(provider: str) -> bool:
    """Return whether a provider runs on an NVIDIA GPU."""
    return short_name(provider) in ("CUDA", *_WITH_TENSORRT)


def uses_tf32(provider: str, wanted: bool) -> bool:
    """Return whether a provider may round to TF32. Those with TensorRT have no setting for it."""
    return short_name(provider) in _WITH_TENSORRT or (wanted and is_nvidia(provider))


def settings_for(provider: str, tf32: bool) -> dict[str, str]:
    """Return the options to start a provider with."""
    return {"use_tf32": str(int(tf32))} if short_name(provider) == "CUDA" else {}


@functools.cache
def load_libraries(provider: str) -> None:
    """Let a provider find the CUDA libraries that pip has installed."""
    if is_nvidia(provider):
        ort.preload_dlls()


def failure_of(provider: str) -> Finding | None:
    """Say why a provider can't run even a trivial graph, or return None if it can."""
    if provider == CPU:
        return None
    load_libraries(provider)
    reason = "ONNX Runtime gives no reason"
    try:
        trivial = onnx.parser.parse_model(_TRIVIAL).SerializeToString()
        if provider in ort.InferenceSession(trivial, providers=[provider], enable_fallback=0).get_providers():
            return None
    except Exception as error:
        reason = first_line(error)
    fix = "Check its libraries and the driver."
    if short_name(provider) == "Tensorrt":
        fix = "It needs the libraries of TensorRT 10, and not 11, on the library path: pip install 'tensorrt>=10,<11'."
    message = f"The provider {short_name(provider)} didn't start: {reason}."
    return Finding("run", message, fix=fix, code="device-unavailable")
