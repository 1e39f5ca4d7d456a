"""A small detector of drawn shapes. How many boxes it returns depends on the picture."""

from __future__ import annotations

from importlib import resources
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from workbench.inputs.images import plain
from workbench.models.demos.scenes import SHAPES, draw_scene
from workbench.models.load_errors import optional_package

SIDE = 128
STRIDE = 8
WEIGHTS = "detector.safetensors"  # written by benchmarks/train_detector.py
# Each layer's channels, stride and dilation.
_LAYERS = ((16, 2, 1), (24, 2, 1), (32, 2, 1), (32, 1, 1), (32, 1, 2), (32, 1, 1))


class Network(nn.Module):
    """Predicts a box and a score for each class in every cell, as YOLO does: [batch, 4 + classes, cells]."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        before = 3
        for channels, stride, dilation in _LAYERS:
            conv = nn.Conv2d(before, channels, 3, stride, dilation, dilation, bias=False)
            self.layers.append(nn.Sequential(conv, nn.BatchNorm2d(channels), nn.SiLU()))
            before = channels
        self.head = nn.Conv2d(before, 4 + len(SHAPES), 1)
        middles = torch.arange(STRIDE / 2, SIDE, STRIDE)
        self.cells = nn.Buffer(torch.cartesian_prod(middles, middles).flip(1).T.contiguous(), persistent=False)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        raw = self.head(self.layers(image)).flatten(2)
        centres = self.cells + STRIDE * raw[:, :2]
        sizes = SIDE / 2 * raw[:, 2:4].sigmoid()
        return torch.cat([centres, sizes, raw[:, 4:].sigmoid()], 1)


class Detector(nn.Module):
    """Finds the ellipses, rectangles and triangles in one picture, the surest first."""

    classes = SHAPES

    def __init__(self) -> None:
        super().__init__()
        self.network = Network()

    def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        cells = self.network(image)[0].T
        centres, sizes = cells[:, :2], cells[:, 2:4]
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
        scores, labels = cells[:, 4:].max(1)
        is_sure = scores > 0.5
        boxes, scores, labels = boxes[is_sure], scores[is_sure], labels[is_sure]
        keep = optional_package("torchvision.ops").nms(boxes, scores, 0.45)
        return {"boxes": boxes[keep], "scores": scores[keep], "labels": labels[keep]}


def create() -> tuple[nn.Module, dict[str, Any]]:
    """Make the model and its example arguments."""
    model = Detector()
    model.network.load_state_dict(safetensors.torch.load(resources.files(__package__).joinpath(WEIGHTS).read_bytes()))
    picture = draw_scene(np.random.default_rng(0), 5, SIDE, SIDE).picture
    return model, {"image": torch.from_numpy(plain(3)(picture)).contiguous()[None]}
