"""What building and running share."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import Any

Event = dict[str, Any]
Send = Callable[..., None]  # an event's kind, and its facts by keyword

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute


def first_gpu() -> Event | None:
    """Ask the CUDA driver for the name and the compute capability of device 0."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    device, major, minor, name = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    return {"name": name.value.decode(), "capability": 10 * major.value + minor.value}


def make_logger(trt: Any, send: Send) -> Any:
    """Make a logger that sends warnings and errors as events."""

    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.WARNING):
                send("error" if int(severity) <= int(trt.ILogger.Severity.ERROR) else "warning", text=message)

    return Logger()
