"""Reading weights from the files that training leaves behind, without running code."""

from __future__ import annotations

import argparse
import collections
import pathlib
import pickle
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from workbench.display import count
from workbench.errors import LoadError, listing
from workbench.file_kinds import FileKind, kind_of
from workbench.findings import Finding, mention
from workbench.logs import log_ignored
from workbench.models.load_errors import load_errors

_REFUSED_NAME = re.compile(r"GLOBAL (\S+)")


@dataclass(frozen=True)
class Checkpoint:
    """The file that a factory's weights will come from."""

    path: Path
    trust: bool

    def hyper_parameters(self) -> Mapping[str, Any]:
        """Return the constructor's arguments, if Lightning stored them."""
        if not zipfile.is_zipfile(self.path):
            return {}
        with zipfile.ZipFile(self.path) as archive:  # a quick look, so that most checkpoints are not read twice
            pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            if not any(b"hyper_parameters" in archive.read(name) for name in pickles):
                return {}
        content = read_checkpoint(self.path, trust=self.trust)
        stored = content.get("hyper_parameters") if isinstance(content, Mapping) else None
        return stored if isinstance(stored, Mapping) else {}


def read_checkpoint(path: Path, *, trust: bool) -> Any:
    """Read a torch or safetensors file onto the CPU."""
    kind = kind_of(path)
    if kind not in (FileKind.CHECKPOINT, FileKind.SAFETENSORS):
        raise LoadError(
            f"{path.name} is {kind.value}, not a file of weights; load it as the source.", code="wrong-file-kind"
        )
    with (
        load_errors(f"{path.name} is cut short, damaged or needs code that is missing", code="damaged-file"),
        path.open("rb") as file,
    ):
        if kind is FileKind.SAFETENSORS:
            return safetensors.torch.load_file(path)
        try:
            with torch.serialization.safe_globals(_plain_data_types()):
                return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            if not trust:
                name = _REFUSED_NAME.search(str(error))
                what = f"pickled Python objects ({name[1]})" if name else "pickled Python objects"
                raise LoadError(
                    f"{path.name} holds {what}, which can run code, so it loads only with {mention('trust', True)}.",
                    code="needs-trust",
                ) from error
            log_ignored("The checkpoint holds more than plain data. It is trusted, so it is unpickled in full.")
        file.seek(0)
        return torch.load(file, map_location="cpu", weights_only=False)


def _plain_data_types() -> list[Any]:
    """List the types that training scripts store beside weights, and that are safe because they only hold data."""
    numpy_makers = [np.float32(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
    # NumPy 1 pickled them under another module's name.
    numpy_1 = [(maker, f"numpy.core.multiarray.{maker.__name__}") for maker in numpy_makers]  # type: ignore[union-attr]
    dtypes = {type(np.dtype(code)) for code in "?bhilqBHILQefdFDUS"}
    paths = [(pathlib.PurePosixPath, "pathlib.PosixPath"), (pathlib.PureWindowsPath, "pathlib.WindowsPath")]
    plain = [np.ndarray, np.dtype, argparse.Namespace, collections.defaultdict, dict, list, set, int, float]
    return [*numpy_makers, *numpy_1, *dtypes, *paths, *plain]


def weights_report(loaded: int, total: int, origin: str, unused: Sequence[str]) -> Finding:
    """Say how many weights were loaded."""
    message = f"Loaded {loaded:,} of {count(total, 'weight')} from {origin}."
    if unused:
        message += f" The model has no place for {len(unused):,} more: {listing(unused, 4)}."
    return Finding("load", message, code="unused-weights" if unused else "weights-loaded")
