"""One operation, as the captured graph and both op logs describe it."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from workbench.inputs.tensors import TensorInfo
from workbench.models.arrays import dtype_name
from workbench.models.trees import leaves
from workbench.source_lines import SourceLine, best_line

Level = Literal["graph", "function", "aten"]

_NAMESPACES = re.compile(r"^(torch\.)?(ops\.)?(aten\.|nn\.functional\.|functional\.|tensor\.|f\.)?")


@dataclass(frozen=True)
class Operation:
    """One node of the captured graph, or one call in the op log.

    Attributes:
        op: Such as ``aten.conv2d.default`` or ``torch.nn.functional.relu``.
        level: ``graph`` for a captured node, ``function`` for a torch function, ``aten`` for what that dispatched to.
        name: A captured node's name in the generated code. Empty for calls.
        inputs: The tensors that it reads.
        outputs: The tensors that it makes.
        module: The path of the module that ran it; empty for the model itself.
        stack: The lines that led to it, outermost first.
        arguments: All its arguments as text, if the trace was asked for them.
    """

    op: str
    level: Level
    name: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    module: str
    stack: tuple[SourceLine, ...] = field(repr=False)
    arguments: str | None = None

    @property
    def source(self) -> SourceLine | None:
        """The innermost line of the model's own code."""
        return best_line(self.stack)

    def __str__(self) -> str:
        frames = (f"  {frame}  {frame.text}" for frame in self.stack)
        return "\n".join([f"{self.op} in {self.module or 'the model itself'}", *frames])

    def __repr__(self) -> str:
        return f"<Operation {self.op} in {self.module or 'the model itself'} at {self.source}>"


def describe_tensors(tree: Any, name: str = "") -> tuple[TensorInfo, ...]:
    """Describe the tensors in some arguments or results."""
    return tuple(
        TensorInfo(name, dtype_name(tensor.dtype), None if tensor.is_nested else tuple(map(_size, tensor.shape)))
        for _, tensor in leaves(tree)
    )


def _size(size: object) -> int | None:
    return size if isinstance(size, int) else None


def named(operations: Iterable[Operation], spelling: str) -> tuple[Operation, ...]:
    """Return the operations that a name refers to, however it is written. In-place variants count too."""
    pattern, overload = _name_and_overload(spelling)
    return tuple(operation for operation in operations if _matches(operation.op, pattern, overload))


def short_name(op: str) -> str:
    """Return an op's name without its namespace and its overload: ``conv2d`` for ``aten.conv2d.default``."""
    return _name_and_overload(op)[0].rpartition(".")[2] or op


def _matches(op: str, pattern: str, wanted_overload: str) -> bool:
    name, overload = _name_and_overload(op)
    if wanted_overload and overload and overload != wanted_overload:
        return False
    variants = (name, name.rpartition(".")[2], name.rstrip("_"))
    return any(fnmatch.fnmatchcase(variant, pattern) for variant in variants)


def _name_and_overload(spelling: str) -> tuple[str, str]:
    """Return an op's name without its namespace, and its overload, which may be empty."""
    text = spelling.strip().lower().removesuffix("()").replace("::", ".")
    bare = _NAMESPACES.sub("", text)
    name, dot, overload = bare.rpartition(".")
    is_usual_overload = overload == "default" or (name.isidentifier() and overload in ("tensor", "int"))
    has_overload = bool(dot) and ("aten." in text or is_usual_overload)
    if not has_overload:
        name, overload = bare, ""
    # torch.fft.rfftn dispatches to aten.fft_rfftn, and x.__add__ to aten.add.
    name = re.sub(r"^(fft|linalg|special)\.", r"\1_", name)
    return re.sub(r"^__(\w+)__$", r"\1", name), overload
