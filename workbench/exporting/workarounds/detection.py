"""Parts of torchvision's detectors, written so that the graph is right for any size and any number of boxes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any, cast
from unittest import mock

import onnx_ir as ir
import torch
from torch import Tensor

from workbench.edits.fixes.dense.suppression import rows_read
from workbench.models.load_errors import optional_package
from workbench.models.model import Model
from workbench.source_lines import SourceLine

_PACKAGE = "torchvision.models.detection"


def has_torchvision_detector(model: Model) -> bool:
    """Return whether a model is or contains one of torchvision's detectors, or a part of one."""
    return any(kind.__module__.startswith(_PACKAGE) for part in model.module.modules() for kind in type(part).__mro__)


def is_written_for_the_tracer(line: SourceLine) -> bool:
    """Return whether a line is in torchvision's detectors, which take other paths while they are traced."""
    return f"/{_PACKAGE.replace('.', '/')}/" in PurePath(line.file).as_posix()


@contextlib.contextmanager
def traceable_detection(*, has_fixed_sizes: bool) -> Iterator[None]:
    """While it is active, torchvision resizes, decodes boxes and pastes masks with the functions below."""
    package = optional_package(_PACKAGE)
    with (
        mock.patch.object(package.rpn.det_utils.BoxCoder, "decode", _decode),
        mock.patch.object(package.transform, "paste_masks_in_image", _paste_masks),
        mock.patch.object(package.transform, "_resize_image_and_masks", partial(_resize, has_fixed_sizes)),
    ):
        yield


def stop_suppressions_early(exported: ir.Model) -> None:
    """Let each suppression keep only the boxes that are read, as in ``keep[:100]``. Mutates the model.

    ONNX Runtime compares each candidate with all boxes that are kept, which takes minutes for a full list.
    """
    for node, rows in rows_read(exported).items():
        stated = ir.convenience.get_const_tensor(node.inputs[2]) if node.inputs[2] else None
        if stated is not None and node.graph is not None and stated.numpy().item() > rows:
            limit = ir.node("Constant", [], {"value": ir.tensor([rows], ir.DataType.INT64)}, name=f"{node.name}_limit")
            limit.outputs[0].name = f"{node.name}_limit_out"
            node.graph.insert_before(node, limit)
            node.replace_input_with(2, limit.outputs[0])


def _resize(
    has_fixed_sizes: bool, image: Tensor, shortest: int, longest: int, target: None, fixed_size: Sequence[int] | None
) -> tuple[Tensor, None]:
    """Round the new sides as Python does. Traced, torchvision uses float32, and is off by a pixel for some sizes."""
    size: list[Any]
    if fixed_size:
        size = list(fixed_size[::-1])
    elif has_fixed_sizes:
        sides = [int(side) for side in image.shape[-2:]]
        size = [int(side * min(shortest / min(sides), longest / max(sides))) for side in sides]
    else:
        # All are vectors, since the exporter computes with scalars in float32.
        both = torch.stack(cast("list[Tensor]", list(image.shape[-2:]))).double()
        ends = torch.stack([both.min(), both.max()])
        factor = (both.new_tensor([shortest, longest]) / ends).amin(0, keepdim=True)
        size = list((both * factor).long().unbind())
    return torch.nn.functional.interpolate(image[None], size, mode="bilinear", align_corners=False)[0], target


def _decode(coder: Any, offsets: Tensor, boxes: Sequence[Tensor]) -> Tensor:
    """Torchvision's own reshapes to ``(boxes, -1)``, which fails in a graph if there are no boxes."""
    decoded: Tensor = coder.decode_single(offsets, torch.cat(list(boxes)))
    return decoded.reshape(-1, int(offsets.shape[1]) // 4, 4)


def _paste_masks(masks: Tensor, boxes: Tensor, image_size: Sequence[int]) -> Tensor:
    """Resize each mask to its box, and place it, with a matrix for each axis. torchvision's own loops over boxes."""
    side = int(masks.shape[-1])
    bordered = torch.nn.functional.pad(masks, (1, 1, 1, 1))
    centres = (boxes[:, 2:] + boxes[:, :2]) * 0.5
    halves = (boxes[:, 2:] - boxes[:, :2]) * 0.5 * ((side + 2) / side)
    first, last = ((centres + sign * halves).long().float() for sign in (-1, 1))
    height, width = image_size
    down = _resizing(first[:, 1], last[:, 1], height, side + 2).to(masks.dtype)
    across = _resizing(first[:, 0], last[:, 0], width, side + 2).to(masks.dtype)
    pasted = down @ bordered @ across.transpose(2, 3)
    return pasted.reshape(boxes.shape[0], 1, height, width)


def _resizing(first: Tensor, last: Tensor, pixels: int, cells: int) -> Tensor:
    """Return the bilinear weights, as boxes × 1 × pixels × cells, that stretch the cells from first to last pixel."""
    first, last = first[:, None, None, None], last[:, None, None, None]
    places = torch.arange(pixels, device=first.device).float()[:, None]
    sources = ((places - first + 0.5) * (cells / (last - first + 1).clamp(min=1)) - 0.5).clamp(0, cells - 1)
    weights = (1 - (sources - torch.arange(cells, device=first.device).float()).abs()).clamp(min=0)
    return weights * ((places >= first) & (places <= last)).float()
