"""Finding the GPU through the CUDA driver, which needs no Python package."""

from __future__ import annotations

import ctypes
import os

from workbench.engines.worker.protocol import Device
from workbench.logs import log_ignored

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute


def first_gpu() -> Device | None:
    """Return the name and the compute capability of device 0, or None if there is no working GPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        log_ignored("The CUDA driver can't be loaded, so the machine counts as having no GPU.")
        return None
    device = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):  # each returns 0 on success
        return None
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(name, len(name), device)
    major, minor = ctypes.c_int(), ctypes.c_int()
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    return Device(name.value.decode(), 10 * major.value + minor.value)
