"""What all edits share."""

from __future__ import annotations

import abc
import dataclasses
from typing import Any, ClassVar

import onnx_ir as ir


class Edit(abc.ABC):
    """A change to a graph, as data. ``repr()`` gives the Python that makes it, and ``str()`` says what it does."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    @abc.abstractmethod
    def _change(self, model: ir.Model) -> None:
        """Carry the edit out on a private copy, or raise EditError. The caller checks the result's validity."""

    def __repr__(self) -> str:
        given = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        arguments = (
            f"{field.name}={value!r}" if field.kw_only else repr(value)
            for field, value in given
            if not field.kw_only or value != field.default
        )
        return f"{type(self).__name__}({', '.join(arguments)})"
