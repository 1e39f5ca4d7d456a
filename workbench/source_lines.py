"""Lines of Python code, and which line of a call stack belongs to the person's model."""

from __future__ import annotations

import functools
import itertools
import linecache
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

_FRAME = re.compile(
    r'^\s*File "(?P<file>[^\n]*)", line (?P<line>\d+), in (?P<function>.*)(?:\n {4}(?P<text>.*))?', re.M
)
_TRACED_FRAME = re.compile(r"^(?P<file>[^\n]+?)\((?P<line>\d+)\): (?P<function>\S+)$", re.M)
_FOLDERS = re.compile(r'(?<=File ")[^"\n]*[/\\]')
# Frames of the machinery that runs a model. They are never the answer to "which line of mine?".
_MACHINERY = re.compile(
    r"(^|/)(torch|torchgen|onnxscript|onnx_ir|sympy|numpy)/|^<frozen |^<eval_with_key>|^<string>$"
    r"|(^|/)(lib/python[\d.]+|Lib)/(?!(site|dist)-packages/)"
)
# Installed code that is not itself a model, such as torchvision.ops or einops.
_LIBRARY_HELPER = re.compile(r"/(site|dist)-packages/(?!.*/models?/)")
_PACKAGE = f"{Path(__file__).parent.as_posix()}/"
_DEMOS = f"{_PACKAGE}models/demos/"


@dataclass(frozen=True)
class SourceLine:
    """One line of Python. ``str()`` gives ``file.py:LINE``."""

    file: str
    line: int
    function: str = ""
    text: str = ""

    def __str__(self) -> str:
        # PureWindowsPath splits on both separators, so files from any system read the same.
        return f"{PureWindowsPath(self.file).name}:{self.line}"


def source_line(file: str, line: int, function: str = "") -> SourceLine:
    """Describe a line of code that is loaded in this process."""
    return SourceLine(file, line, function, linecache.getline(file, line).strip())


def parse_stack(text: str) -> tuple[SourceLine, ...]:
    """Read the frames of a stack in Python's traceback format, outermost first."""
    return tuple(
        SourceLine(frame["file"], int(frame["line"]), frame["function"].strip(), (frame["text"] or "").strip())
        for frame in _FRAME.finditer(text)
    )


def parse_traced_stack(text: str) -> tuple[SourceLine, ...]:
    """Read a stack as TorchScript's tracer writes it. Return the frames inside the model, outermost first."""
    frames = (
        SourceLine(frame["file"], int(frame["line"]), frame["function"]) for frame in _TRACED_FRAME.finditer(text)
    )
    inside = itertools.takewhile(lambda frame: frame.function not in ("_get_trace_graph", "trace_module"), frames)
    return tuple(inside)[::-1]


def format_stack(stack: Sequence[SourceLine]) -> str:
    """Write frames in Python's traceback format."""
    return "\n".join(f'  File "{f.file}", line {f.line}, in {f.function}\n    {f.text}' for f in stack)


def is_model_code(file: str) -> bool:
    """Return whether a file is the model's own code, and not part of PyTorch, Python or this package."""
    file = file.replace("\\", "/")
    if file.startswith(_PACKAGE):
        return file.startswith(_DEMOS)
    return not _MACHINERY.search(file)


def innermost_line(stack: Sequence[SourceLine]) -> SourceLine | None:
    """Pick the innermost frame of the model's code, even if it lies in a library that the model calls."""
    return next((frame for frame in reversed(stack) if is_model_code(frame.file)), None)


def own_line(stack: Sequence[SourceLine]) -> SourceLine | None:
    """Pick the innermost line that the model's author wrote: the call of a library's function, and not its inside."""
    return next((frame for frame in reversed(stack) if _is_authored(frame.file)), None) or innermost_line(stack)


def is_layer(file: str) -> bool:
    """Return whether a file defines some of torch.nn's layers."""
    return "/torch/nn/modules/" in file.replace("\\", "/")


def best_line(stack: Sequence[SourceLine]) -> SourceLine | None:
    """Pick the model's own line, or else a layer's: that is all there is for a model such as a bare Sequential."""
    layers = (frame for frame in reversed(stack) if is_layer(frame.file) and frame.function == "forward")
    return own_line(stack) or next(layers, None)


def authored_stack(stack: Sequence[SourceLine]) -> tuple[SourceLine, ...]:
    """Return the `best_line` of a stack, after the lines of the model's author that led to it."""
    best = best_line(stack)
    if best is None:
        return ()
    outer = itertools.takewhile(lambda frame: frame is not best, stack)
    return (*(frame for frame in outer if _is_authored(frame.file)), best)


@functools.lru_cache(maxsize=4096)
def _is_authored(file: str) -> bool:
    return is_model_code(file) and not _LIBRARY_HELPER.search(file.replace("\\", "/"))


def without_folders(stack: str) -> str:
    """Cut a stack in Python's traceback format down to its `best_line`, and that frame's path to ``file.py``."""
    # Without its folder, a frame inside PyTorch would pass for the model's own.
    line = best_line(parse_stack(stack))
    return _FOLDERS.sub("", format_stack([line]) if line else stack)
