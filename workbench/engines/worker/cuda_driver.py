"""The CUDA driver, called through ctypes. It needs no Python package and no CUDA toolkit."""

from __future__ import annotations

import ctypes
import os
from dataclasses import dataclass
from typing import Any

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute
_ERRORS = {2: "out of memory", 100: "no GPU is visible", 803: "the driver's parts don't fit together"}


class CudaError(RuntimeError):
    """The driver is missing, or one of its calls has failed."""


@dataclass(frozen=True)
class Device:
    """A GPU. Its compute ``capability`` is 86 for 8.6, and its driver is for ``cuda`` 13020 for 13.2, or 0."""

    name: str
    capability: int
    cuda: int = 0


class Driver:
    """The driver, with GPU 0. Making one raises CudaError if there is no such GPU."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        except OSError as error:
            raise CudaError("no NVIDIA driver is installed") from error
        self.call("cuInit", 0)
        self._device = self.make(ctypes.c_int, "cuDeviceGet", 0)

    def call(self, function: str, *arguments: Any) -> None:
        """Call a function of the driver."""
        status = getattr(self._library, function)(*arguments)
        if status:
            raise CudaError(f"{function} fails: {_ERRORS.get(status, f'CUDA error {status}')}")

    def make(self, kind: Any, function: str, *arguments: Any) -> Any:
        """Call a function that writes its result into its first argument, and return that as a C value."""
        result = kind()
        self.call(function, ctypes.byref(result), *arguments)
        return result

    def describe(self) -> Device:
        """Return the GPU's name and kind."""
        name = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", name, len(name), self._device)
        major = self.make(ctypes.c_int, "cuDeviceGetAttribute", _CAPABILITY_MAJOR, self._device).value
        minor = self.make(ctypes.c_int, "cuDeviceGetAttribute", _CAPABILITY_MINOR, self._device).value
        has_version = hasattr(self._library, "cuDriverGetVersion")
        cuda = self.make(ctypes.c_int, "cuDriverGetVersion").value if has_version else 0
        return Device(name.value.decode(), 10 * major + minor, cuda)

    def activate(self) -> None:
        """Work in the context that TensorRT uses too."""
        self.call("cuCtxSetCurrent", self.make(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", self._device))
