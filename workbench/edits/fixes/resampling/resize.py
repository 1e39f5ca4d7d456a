"""Rewrites Resize one axis at a time: as a product with a matrix of weights, or for ``nearest`` as a gather."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import onnx_ir as ir

from workbench.edits.builder.formulas import (
    FLOAT,
    INT64,
    along,
    arange,
    extreme,
    filter_weight,
    where,
)
from workbench.edits.builder.terms import Size, Term, as_size, as_term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering

_CROP = "tf_crop_and_resize"


@dataclass(frozen=True)
class _Axis:
    """An axis that is resized from ``old`` to ``new`` elements. ``listed`` is its place in the node's lists."""

    position: int
    listed: int
    old: Size
    new: Size
    scale: Term


def _lower(call: Call) -> Term:
    source = call.input(0)
    image = source if source.dtype.is_floating_point() or call.attribute("mode") == "nearest" else source.cast(FLOAT)
    outside = []
    for axis in _resized_axes(call):
        places = _source_places(call, axis)
        if call.attribute("mode") == "nearest":
            image = image.take(_nearest(call, places).cast(INT64).clip(0, axis.old - 1), axis.position)
        else:
            call.limit("its matrix", axis.old, axis.new)
            matrix = _weights(call, axis, places).cast(image.dtype)
            image = (image.moveaxis(axis.position, -1) @ matrix).moveaxis(-1, axis.position)
        if _mode(call) == _CROP:
            is_outside = (places < 0) | (places > as_term(call.builder, axis.old - 1, FLOAT))
            outside.append(along(is_outside, axis.position, source.rank))
    for is_outside in outside:
        image = where(is_outside, call.attribute("extrapolation_value"), image)
    if image.dtype == source.dtype:
        return image
    return image.op("Round").clip(extreme(source.dtype, lowest=True), extreme(source.dtype, lowest=False))


def _mode(call: Call) -> str:
    return str(call.attribute("coordinate_transformation_mode"))


def _resized_axes(call: Call) -> list[_Axis]:
    image = call.input(0)
    positions = [position % image.rank for position in call.attribute("axes", range(image.rank))]
    olds = [image.shape[position] for position in positions]
    lengths = [as_term(call.builder, old, FLOAT) for old in olds]
    policy = call.attribute("keep_aspect_ratio_policy", "stretch")
    if call.optional(3):
        news = call.sizes(3)
        scales = [as_term(call.builder, new, FLOAT) / length for new, length in zip(news, lengths, strict=True)]
        if policy != "stretch":
            scales = [scales[0].op("Min" if policy == "not_larger" else "Max", *scales[1:])] * len(scales)
            news = [as_size((scales[0] * length + 0.5).op("Floor")) for length in lengths]
    else:
        scales = [call.input(2).take(listed) for listed in range(len(positions))]
        news = [as_size((scale * length).op("Floor")) for scale, length in zip(scales, lengths, strict=True)]
    axes = map(_Axis, positions, itertools.count(), olds, news, scales)
    return [axis for axis in axes if _mode(call) == _CROP or not _is_kept(call, axis)]


def _is_kept(call: Call, axis: _Axis) -> bool:
    if axis.scale.constant is not None:
        return bool(axis.scale.constant.numpy() == 1)
    inference = call.builder.inference
    old, new = inference[call.builder.input(0)].shape, inference[call.builder.input(3)].content
    is_stretched = call.attribute("keep_aspect_ratio_policy", "stretch") == "stretch"
    return is_stretched and old is not None and new is not None and old[axis.position] == new[axis.listed]


def _source_places(call: Call, axis: _Axis) -> Term:
    """Return where in the input each element of the output lies."""
    steps = arange(call.builder, axis.new, FLOAT)
    old, new = as_term(call.builder, axis.old, FLOAT), as_term(call.builder, axis.new, FLOAT)
    centres = (steps + 0.5) / axis.scale - 0.5
    between_corners = steps * (old - 1) / (new - 1).op("Max", 1)
    if _mode(call) == _CROP:
        start, end = call.input(1).cast(FLOAT).reshape(2, -1).take(axis.listed, 1).unstack()
        return where(new > 1, start * (old - 1) + between_corners * (end - start), (start + end) * (old - 1) / 2)
    places = {
        "half_pixel": centres,
        "half_pixel_symmetric": centres + (old - new / axis.scale) / 2,
        "pytorch_half_pixel": where(new > 1, centres, 0),
        "tf_half_pixel_for_nn": centres + 0.5,
        "asymmetric": steps / axis.scale,
        "align_corners": between_corners,
    }
    return places[_mode(call)]


def _nearest(call: Call, places: Term) -> Term:
    rounding = call.attribute("nearest_mode")
    if rounding == "round_prefer_floor":
        return (places - 0.5).op("Ceil")
    if rounding == "round_prefer_ceil":
        return (places + 0.5).op("Floor")
    return places.op("Floor" if rounding == "floor" else "Ceil")


def _weights(call: Call, axis: _Axis, places: Term) -> Term:
    """Return the matrix of old × new elements. A weight beyond an end goes to that end, or is dropped."""
    sharpness = axis.scale.op("Min", 1) if call.attribute("antialias") else axis.scale.like(1)

    def weigh(pixels: Term) -> Term:
        return _filter(call, abs((pixels.unsqueeze(1) - places) * sharpness))

    pixels = arange(call.builder, axis.old, FLOAT)
    weights = weigh(pixels)
    if not call.attribute("exclude_outside"):
        last = as_term(call.builder, axis.old - 1, FLOAT)
        beyond = arange(call.builder, as_size((3 / sharpness).op("Ceil")), FLOAT) + 1
        for end, outer in ((last.like(0), -beyond), (last, last + beyond)):
            weights = weights + where(pixels.equals(end).unsqueeze(1), weigh(outer).reduce("Sum", 0), 0)
    totals = weights.reduce("Sum", 0)
    return weights / where(totals.equals(0), 1, totals)


def _filter(call: Call, distance: Term) -> Term:
    return filter_weight(distance, None if call.attribute("mode") == "linear" else call.attribute("cubic_coeff_a"))


def _is_antialiased(model: ir.Model, node: ir.Node) -> bool:
    return is_op("Resize")(model, node) and bool(node.attributes.get_int("antialias", 0))


def _is_plain(model: ir.Model, node: ir.Node) -> bool:
    return is_op("Resize")(model, node) and not _is_antialiased(model, node)


_COST = "Each resized axis takes a matrix of its old size times its new size."
ANTIALIAS = lowering("Write antialiased Resize as matrix products", _is_antialiased, _lower, cost=_COST)
RESIZE = lowering("Write Resize as matrix products or gathers", _is_plain, _lower, cost=_COST)
