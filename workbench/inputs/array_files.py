"""NumPy's files."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from workbench.errors import InputError
from workbench.inputs.tensors import Array

SUFFIXES = (".npy", ".npz")


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """Read one array from a .npy file, or named ones from a .npz file. Nothing is unpickled."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror or error}.", code="unreadable-file") from error
    except (ValueError, EOFError, zipfile.BadZipFile, MemoryError) as error:
        cause = "holds Python objects, which could run code" if "Object arrays" in str(error) else None
        raise InputError(
            f"{path.name} {cause or 'is empty, cut short or no NumPy file'}.", code="damaged-file"
        ) from error
