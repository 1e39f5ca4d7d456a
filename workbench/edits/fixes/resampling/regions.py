"""Rewrites RoiAlign and MaxRoiPool, which pool each box of a feature map to a small grid of bins."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from workbench.edits.builder.formulas import (
    FLOAT,
    INT64,
    arange,
    extreme,
    where,
)
from workbench.edits.builder.terms import Size, Term, as_term
from workbench.edits.fixes.fix import is_op
from workbench.edits.fixes.lowering import Call, lowering

# Adaptive samples are more than half a pixel apart, so at most four lie within a pixel of any other. Two are spare.
_SAMPLES_NEAR_A_PIXEL = 6


@dataclass(frozen=True)
class _Bins:
    """The bins along an axis of ``size`` pixels: their ``starts`` as boxes × bins, and each box's bin ``width``."""

    starts: Term
    width: Term
    size: Size


def _align(call: Call) -> Term:
    features, images = call.input(0), call.input(2)
    rows, columns = _bins(call, "output_height", 1), _bins(call, "output_width", 0)
    if call.attribute("sampling_ratio") > 0:
        return _by_sampling(call, features, images, rows, columns)
    if call.attribute("mode") == "max":
        raise call.refusal("it takes the maximum of a number of samples that depends on each box. Set a sampling_ratio")
    return _by_matrices(call, features, images, rows, columns)


def _bins(call: Call, attribute: str, coordinate: int) -> _Bins:
    boxes = call.input(1).cast(FLOAT) * call.attribute("spatial_scale")
    low, high = (boxes.slice(1, at, at + 1) for at in (coordinate, coordinate + 2))
    if call.attribute("coordinate_transformation_mode") == "half_pixel":
        start, extent = low - 0.5, high - low
    else:
        start, extent = low, (high - low).op("Max", 1)
    count = call.attribute(attribute)
    width = extent / count
    return _Bins(start + arange(call.builder, count, FLOAT) * width, width, call.input(0).shape[3 - coordinate])


def _clamped(places: Term, size: Size) -> tuple[Term, Term]:
    """Move samples onto the feature map, and return whether they count: those over a pixel outside it don't."""
    end = as_term(places.builder, size, FLOAT)
    return places.clip(0, end - 1), (places >= -1) & (places <= end)


def _by_sampling(call: Call, features: Term, images: Term, rows: _Bins, columns: _Bins) -> Term:
    """Gather the four pixels around each sample, as boxes × bins × samples × bins × samples × channels."""
    pixels = features.transpose(0, 2, 3, 1).reshape(-1, features.shape[1])
    first_row = (images * rows.size).unsqueeze(1, 2)
    corners = []
    for (row, down), (column, across) in itertools.product(_neighbours(call, rows), _neighbours(call, columns)):
        places = ((first_row + row) * columns.size).unsqueeze(3, 4) + column.unsqueeze(1, 2)
        weights = (down.unsqueeze(3, 4) * across.unsqueeze(1, 2)).cast(features.dtype)
        corners.append(pixels.take(places) * weights.unsqueeze(5))
    if call.attribute("mode") == "max":
        pooled = corners[0].op("Max", *corners[1:]).reduce("Max", 2, 4)
    else:
        pooled = corners[0].op("Sum", *corners[1:]).reduce("Mean", 2, 4)
    return pooled.transpose(0, 3, 1, 2)


def _neighbours(call: Call, bins: _Bins) -> list[tuple[Term, Term]]:
    """Return the pixel on either side of each sample, with its weight."""
    ratio = call.attribute("sampling_ratio")
    offsets = (arange(call.builder, ratio, FLOAT) + 0.5) * bins.width.unsqueeze(2) / ratio
    places, counts = _clamped(bins.starts.unsqueeze(2) + offsets, bins.size)
    low = places.op("Floor")
    share, pixel = places - low, low.cast(INT64)
    return [(pixel, where(counts, 1 - share, 0)), ((pixel + 1).op("Min", bins.size - 1), where(counts, share, 0))]


def _by_matrices(call: Call, features: Term, images: Term, rows: _Bins, columns: _Bins) -> Term:
    """The number of samples depends on the box, but their mean is a product with one matrix for each axis."""
    batch, channels, height, width = features.shape
    boxes, bins = rows.starts.shape[0], call.attribute("output_height")
    call.limit("the boxes' rows of features", boxes, bins, channels, width)
    is_own_image = images.unsqueeze(1).equals(arange(call.builder, batch)).unsqueeze(1, 3)
    down = where(is_own_image, _mean_weights(call, rows).unsqueeze(2), 0).reshape(boxes * bins, batch * height)
    stacked = features.cast(FLOAT).transpose(0, 2, 1, 3).reshape(batch * height, channels * width)
    pooled = (down @ stacked).reshape(boxes, bins * channels, width) @ _mean_weights(call, columns).transpose(0, 2, 1)
    return pooled.reshape(boxes, bins, channels, call.attribute("output_width")).transpose(0, 2, 1, 3)


def _mean_weights(call: Call, bins: _Bins) -> Term:
    """Return each pixel's share in each bin, from the few samples near that pixel."""
    start, width = bins.starts.unsqueeze(2, 3), bins.width.unsqueeze(2, 3)
    samples = width.op("Ceil")
    step = width / samples.op("Max", 1)
    pixels = arange(call.builder, bins.size, FLOAT).unsqueeze(1)
    first = ((pixels - 1 - start) / step.op("Max", 0.5) - 1.5).op("Ceil").op("Max", 0)
    numbers = where(samples > 1, first, 0) + arange(call.builder, _SAMPLES_NEAR_A_PIXEL, FLOAT)
    places, counts = _clamped(start + (numbers + 0.5) * step, bins.size)
    shares = where(counts & (numbers < samples), (1 - abs(places - pixels)).op("Max", 0), 0)
    return (shares / samples.op("Max", 1)).reduce("Sum", 3)


def _pool(call: Call) -> Term:
    features, boxes = call.input(0), call.input(1).cast(FLOAT)
    call.limit(
        "the boxes' copies of the features", boxes.shape[0], *features.shape[1:], call.attribute("pooled_shape")[1]
    )
    down, across = _pixels_in_bins(call, 0), _pixels_in_bins(call, 1)
    own = features.take(boxes.take(0, 1).cast(INT64))
    lowest = extreme(features.dtype, lowest=True)
    by_column = where(across.unsqueeze(1, 2), own.unsqueeze(3), lowest).reduce("Max", 4)
    pooled = where(down.unsqueeze(1, 4), by_column.unsqueeze(2), lowest).reduce("Max", 3)
    return where(down.any(2).unsqueeze(1, 3) & across.any(2).unsqueeze(1, 2), pooled, 0)


def _pixels_in_bins(call: Call, axis: int) -> Term:
    """Return a mask of boxes × bins × pixels."""
    scaled: Term = call.input(1).cast(FLOAT) * call.attribute("spatial_scale")
    corners = scaled.op("Sign") * (abs(scaled) + 0.5).op("Floor")  # halves round away from zero
    low, high = (corners.take(at, 1).unsqueeze(1, 2) for at in (2 - axis, 4 - axis))
    count: int = call.attribute("pooled_shape")[axis]
    width = (high - low + 1).op("Max", 1) / count
    bins = arange(call.builder, count, FLOAT).unsqueeze(1)
    pixels = arange(call.builder, call.input(0).shape[2 + axis], FLOAT) - low
    starts, ends = (bins * width).op("Floor"), ((bins + 1) * width).op("Ceil")
    return (pixels >= starts) & (pixels < ends)


ALIGN = lowering(
    "Write RoiAlign with gathers and products",
    is_op("RoiAlign"),
    _align,
    cost="It gathers four pixels for each sample. With no sampling_ratio, each box reads the whole feature map.",
    restores=True,  # ONNX Runtime lacks it from opset 22 on
)
POOL = lowering(
    "Write MaxRoiPool with masks", is_op("MaxRoiPool"), _pool, cost="Each bin of each box reads the whole feature map."
)
