"""What went wrong or deserves a look, and the line of the person's code that it leads to."""

from __future__ import annotations

import itertools
import linecache
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath

_FRAME = re.compile(
    r'^\s*File "(?P<file>[^\n]*)", line (?P<line>\d+), in (?P<function>.*)(?:\n {4}(?P<text>.*))?', re.M
)
_TRACED_FRAME = re.compile(r"^(?P<file>[^\n]+?)\((?P<line>\d+)\): (?P<function>\S+)$", re.M)
_FOLDERS = re.compile(r'(?<=File ")[^"\n]*[/\\]')
# Frames of the machinery that runs a model. They are never the answer to "which line of mine?".
_MACHINERY = re.compile(
    r"(^|/)(torch|torchgen|onnxscript|onnx_ir|sympy|numpy)/|^<frozen |^<eval_with_key>|^<string>$"
    r"|(^|/)(lib/python[\d.]+|Lib)/(?!(site|dist)-packages/)"
    r"|(^|/)workbench/(?:(?:batch|cli|"
    r"comparison|doctor|edits|exporting|exporting/workarounds|graphs|loading|models|models/sources|precision|runners|session|tracing)/\w+|jobs)\.py$"
)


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


@dataclass(frozen=True)
class Finding:
    """One problem or remark.

    Attributes:
        stage: The step that met it: ``load``, ``trace``, ``export``, ``graph``, ``run``, ``edit``,
            ``precision``, ``build`` or ``compare``.
        message: What happened, in a sentence.
        node: The name of the node concerned, if one is.
        module: The path of the PyTorch module concerned, if one is.
        source: The line of the model's code that it leads to, if known.
        fix: What to try next.
        details: The long log or traceback behind it.
        op_type: The node's operator.
    """

    stage: str
    message: str
    node: str | None = None
    module: str | None = None
    source: SourceLine | None = None
    fix: str | None = None
    details: str = ""
    op_type: str | None = None

    def __str__(self) -> str:
        lines = [self.message]
        if self.node:
            lines.append(f"  node {self.node}" + (f" in module {self.module}" if self.module else ""))
        if self.source:
            lines.append(f"  {self.source}  {self.source.text}".rstrip())
        if self.fix:
            lines.append(f"  {self.fix}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Finding ({self.stage}): {self}>"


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
    """Read a stack as TorchScript's tracer writes it. Gives the frames inside the model, outermost first."""
    frames = (
        SourceLine(frame["file"], int(frame["line"]), frame["function"]) for frame in _TRACED_FRAME.finditer(text)
    )
    inside = itertools.takewhile(lambda frame: frame.function not in ("_get_trace_graph", "trace_module"), frames)
    return tuple(inside)[::-1]


def format_stack(stack: Sequence[SourceLine]) -> str:
    """Write frames in Python's traceback format."""
    return "\n".join(f'  File "{f.file}", line {f.line}, in {f.function}\n    {f.text}' for f in stack)


def is_model_code(file: str) -> bool:
    """Tell a model's own files from those of PyTorch, Python and this package."""
    return not _MACHINERY.search(file.replace("\\", "/"))


def own_line(stack: Sequence[SourceLine]) -> SourceLine | None:
    """Pick the innermost frame that belongs to the model's own code."""
    return next((frame for frame in reversed(stack) if is_model_code(frame.file)), None)


def is_layer(file: str) -> bool:
    """Tell the files of torch.nn's layers."""
    return "/torch/nn/modules/" in file.replace("\\", "/")


def best_line(stack: Sequence[SourceLine]) -> SourceLine | None:
    """Pick the model's own line, or else a layer's: that is all there is for a model such as a bare Sequential."""
    layers = (frame for frame in reversed(stack) if is_layer(frame.file) and frame.function == "forward")
    return own_line(stack) or next(layers, None)


def without_folders(stack: str) -> str:
    """Cut a stack in Python's traceback format down to its most telling frame, and that to ``file.py``."""
    # Without its folder, a frame inside PyTorch would pass for the model's own.
    line = best_line(parse_stack(stack))
    return _FOLDERS.sub("", format_stack([line]) if line else stack)
