"""Loading plugin libraries for a build."""

from __future__ import annotations

import ctypes
from pathlib import Path
from typing import Any


class PluginError(Exception):
    """A library that TensorRT can't use."""


def load_plugin(trt: Any, builder: Any, path: Path) -> bool:
    """Load a library, and return whether it can be put into the engine.

    One that exports ``getCreators`` can. One that uses ``REGISTER_TENSORRT_PLUGIN`` registers itself as it loads.
    """
    lead = f"TensorRT can't load {path} as a plugin library"
    known = len(trt.get_plugin_registry().all_creators)
    try:
        library = ctypes.CDLL(str(path.absolute()))
    except OSError as error:
        raise PluginError(f"{lead}: {error}. It must be built for this TensorRT and this machine.") from error
    if hasattr(library, "getCreators"):  # after a failed load_library, the registry crashes
        if builder.get_plugin_registry().load_library(str(path.absolute())) is None:
            raise PluginError(f"{lead}. It must be built for this TensorRT, and export setLoggerFinder.")
        return True
    if len(trt.get_plugin_registry().all_creators) == known:
        raise PluginError(f"{lead}: it exports no getCreators, and registers no plugin with this TensorRT.")
    return False
