"""The forms of the edits that put processing before or after a model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import workbench as wb

from .form_fields import Field, Form, asks

_OWN = "the library's, or "
_PART = Field("part", "Model", "an ONNX file, or file.py:factory, which is run")


def processing_forms() -> Iterator[Form]:
    """Yield the forms that find their own inputs and outputs."""
    edits = wb.edits
    names = "in order, or tensor names"
    forms = [
        ("take pictures as the input", edits.PrepareImage, _picture_fields),
        ("decode a detector's head", edits.DecodeBoxes, _box_fields),
        ("turn logits into scores", edits.DecodeScores, _score_fields),
        ("pad the outputs", edits.PadOutputs, asks(Field("max_items", "Length", text="100"))),
        ("cut off the post-processing", edits.CutPostprocessing, asks()),
        ("put a model before it", edits.Prepend, asks(_PART, Field("inputs", "It feeds", names, optional=True))),
        ("put a model after it", edits.Append, asks(_PART, Field("outputs", "It reads", names, optional=True))),
    ]
    for label, edit, fields in forms:
        yield Form(f"Graph: {label}", edit, {}, fields, is_for_graph=True)


def forms_at(tensor: wb.Tensor) -> Iterator[Form]:
    """Yield the forms for one input or output."""
    edits, rank = wb.edits, len(tensor.shape or ())
    if tensor.is_input and rank in (3, 4):
        yield Form("Take pictures here", edits.PrepareImage, {"input": tensor.name}, _picture_fields)
    if tensor.is_output and "float" in tensor.dtype:
        yield Form("Turn into scores or labels", edits.DecodeScores, {"output": tensor.name}, _score_fields)


def _choice(argument: str, label: str, *choices: tuple[str, Any]) -> Field:
    return Field(argument, label, choices=choices, optional=True)


def _picture_fields(_: object) -> Sequence[Field]:
    ways = ("stretch", "letterbox", "crop", "none")
    filters = ("bilinear", "bicubic", "nearest")
    return (
        _choice(
            "layout", "Layout", ("channels last", None), *((name, name) for name in ("NHWC", "HWC", "NCHW", "CHW"))
        ),
        _choice("bgr", "Colours", ("RGB", False), ("BGR", True)),
        Field("picture_size", "Picture size", "any, or height x width", optional=True),
        _choice("resize", "Resize", (f"{_OWN}stretch", None), *zip(ways, ways, strict=True)),
        _choice("interpolation", "Filter", (f"{_OWN}bilinear", None), *zip(filters, filters, strict=True)),
        Field("size", "Resize to", "the input's size, or height x width", optional=True),
        Field("scale", "Scale", f"{_OWN}1/255", optional=True),
        Field("mean", "Mean", f"{_OWN}0", optional=True),
        Field("std", "Std", f"{_OWN}1", optional=True),
    )


def _box_fields(_: object) -> Sequence[Field]:
    layouts = [
        ("YOLOv8 and later", "yolo"),
        ("YOLOv5", "yolov5"),
        ("DETR", "detr"),
        ("DETR with sigmoids", "detr_sigmoid"),
    ]
    return (
        Field("layout", "Head", choices=layouts),
        Field("outputs", "Outputs", "told by their shapes, or tensor names", optional=True),
        _choice(
            "classes_first", "Classes", ("as is usual", None), ("before the candidates", True), ("after them", False)
        ),
        Field("min_score", "Least score", text="0.25"),
        Field("max_overlap", "Most overlap", "0.45, and for DETR 1", optional=True),
        _choice("per_class", "Suppress", ("within each class", True), ("across classes", False)),
        Field("max_items", "Most boxes", text="100"),
    )


def _score_fields(given: Mapping[str, Any]) -> Sequence[Field]:
    result = _choice("argmax", "Give", ("scores", False), ("only the best label", True))
    axis = Field("axis", "Axis", "the last, or 1 of four", optional=True)
    if given.get("argmax"):
        return result, axis
    activation = _choice("activation", "Activation", *((name, name) for name in ("softmax", "sigmoid", "none")))
    return result, axis, activation, Field("top_k", "Only the best", "all, or a number such as 5", optional=True)
