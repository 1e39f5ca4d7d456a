"""Reading NumPy's .npy and .npz files."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError

import numpy as np

from workbench.errors import InputError
from workbench.file_kinds import refuse_lfs_pointer
from workbench.finding_codes import Code
from workbench.inputs.tensors import Array

SUFFIXES = (".npy", ".npz")


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """Read one array from a .npy file, or named ones from a .npz file. Nothing is unpickled."""
    refuse_lfs_pointer(path, InputError)
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        code: Code = "missing-file" if isinstance(error, FileNotFoundError) else "unreadable-file"
        raise InputError(f"Can't read {path}: {error.strerror or error}.", code=code) from error
    except (
        ValueError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
        MemoryError,
        RuntimeError,
        TokenError,
        SyntaxError,
    ) as error:
        if "Object arrays" in str(error):
            message = f"{path.name} holds Python objects, which could run code."
            raise InputError(message, code="wrong-file-kind") from error
        raise InputError(f"{path.name} is empty, cut short or not a NumPy file.", code="damaged-file") from error


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write a .npz file. ``np.savez`` would take an array named ``file`` for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
