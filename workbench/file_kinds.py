"""Recognising model files by their content, without running any of it."""

from __future__ import annotations

import codecs
import enum
import re
import zipfile
from pathlib import Path

from workbench.errors import LoadError, WorkbenchError, similar_names
from workbench.logs import ignoring


class FileKind(enum.Enum):
    """The kinds of model file."""

    ONNX = "an ONNX model"
    CHECKPOINT = "a PyTorch checkpoint"
    SAFETENSORS = "a safetensors file"
    TORCHSCRIPT = "a TorchScript file"
    PT2 = "an exported PyTorch program"


_HEAD_BYTES = 1024
_LFS_POINTER = b"version https://git-lfs"
_OLD_TORCH = bytes.fromhex("8a0a6cfc9c46")
_OTHER_SIGNS = {
    b"\x89PNG": "a PNG image, not a model",
    b"\xff\xd8\xff": "a JPEG image, not a model",
    b"%PDF": "a PDF document, not a model",
    b"\x93NUMPY": "a NumPy array, not a model",
    b"\x1f\x8b": "a gzip archive; unpack it first",
    b"\x89HDF": "an HDF5 (Keras) file, not a PyTorch or ONNX model",
    b"GGUF": "a GGUF file, not a PyTorch or ONNX model",
    b"ftrt": "a TensorRT engine; load the model that it was built from",
    b"vtrt": "a TensorRT-RTX engine; load the model that it was built from",
    b"<!doctype html": "a web page, not a model; download the file itself, not the page that shows it",
    b"<html": "a web page, not a model; download the file itself, not the page that shows it",
}


def kind_of(path: Path) -> FileKind:
    """Return what kind of model a file holds, or raise LoadError with one sentence on why it is not a model."""
    head = _first_bytes(path)
    refuse_lfs_pointer(path)
    if not head:
        raise LoadError(f"{path.name} is empty.", code="damaged-file")
    if head.startswith(b"PK"):
        return _kind_of_zip(path)
    if head[:1] == b"\x80" and _OLD_TORCH in head[:24]:
        return FileKind.CHECKPOINT
    if head[8:9] == b"{" and head[5:8] == bytes(3):
        return FileKind.SAFETENSORS
    if head[:1] == b"\x08":  # the IR version, which protobuf writes first
        return FileKind.ONNX
    text = head.removeprefix(codecs.BOM_UTF8).lstrip().lower()
    for sign, description in _OTHER_SIGNS.items():
        if head.startswith(sign) or text.startswith(sign):
            raise LoadError(f"{path.name} is {description}.", code="wrong-file-kind")
    if path.suffix.lower() == ".py":
        message = f"{path.name} is Python code; name the function or class that makes the model, as in {path.name}:Net."
        raise LoadError(message, code="wrong-file-kind")
    is_text = b"\0" not in head and head.decode(errors="replace").count("\ufffd") < 2
    what = "a text file" if is_text else "of an unknown kind"
    raise LoadError(f"{path.name} is {what}, not an ONNX or PyTorch model.", code="wrong-file-kind")


def holds(kind: FileKind, path: Path) -> bool:
    """Return whether a file is a model of some kind."""
    with ignoring(LoadError, outcome=f"{path} is not taken for {kind.value}."):
        return kind_of(path) is kind
    return False


def has_only_members(path: Path, pattern: str) -> bool:
    """Return whether a file is a zip archive, such as a .npz file, whose members' names all fit a pattern."""
    with ignoring(zipfile.BadZipFile, outcome=f"{path} is no zip archive."), zipfile.ZipFile(path) as archive:
        return all(re.fullmatch(pattern, name) for name in archive.namelist())
    return False


def head_of(path: Path) -> bytes:
    """Read enough of a file's beginning to recognise it."""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def refuse_lfs_pointer(path: Path, error: type[WorkbenchError] = LoadError) -> None:
    """Raise an error for the few lines of text that a clone without Git LFS has in the place of a large file."""
    with ignoring(OSError, ValueError, outcome="The code that reads the file says what is wrong with it."):
        if path.is_file() and head_of(path).removeprefix(codecs.BOM_UTF8).startswith(_LFS_POINTER):
            message = f"{path.name} is a Git LFS pointer, not the file itself; `git lfs pull` fetches that."
            raise error(message, code="wrong-file-kind")


def _first_bytes(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise LoadError(f"{path} is a folder, not a file.", code="wrong-file-kind")
        if path.exists() and not path.is_file():
            raise LoadError(f"{path} is not an ordinary file.", code="unreadable-file")
        return head_of(path)[:256]
    except (FileNotFoundError, NotADirectoryError) as error:
        raise LoadError(_missing_file_message(path), code="missing-file") from error
    except (OSError, ValueError) as error:
        message = f"Can't read {path.name[:80]}: {getattr(error, 'strerror', error)}."
        raise LoadError(message, code="unreadable-file") from error


def _missing_file_message(path: Path) -> str:
    message, extension = f"There is no file {path}", path.suffix[1:]
    may_be_hub_id = len(path.parts) > 2 and not path.parent.exists() and not extension.isalpha()
    if may_be_hub_id:
        return f"{message}; for a model on the hub, write hf:{path.parts[-2]}/{path.parts[-1]}."
    if extension.isalnum():
        similar = similar_names(path.name, (file.name for file in path.parent.glob(f"*{path.suffix}")))
        if similar:
            return f"{message}; did you mean {similar}?"
    return f"{message}."


def _kind_of_zip(path: Path) -> FileKind:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile as error:
        message = f"{path.name} starts like a PyTorch file but is cut short or damaged."
        raise LoadError(message, code="damaged-file") from error
    if "archive_format" in names:
        return FileKind.PT2
    if "constants.pkl" in names:
        return FileKind.TORCHSCRIPT
    if "data.pkl" in names:
        return FileKind.CHECKPOINT
    raise LoadError(f"{path.name} is a zip archive, but not one that PyTorch wrote.", code="wrong-file-kind")
