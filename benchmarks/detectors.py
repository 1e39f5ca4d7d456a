"""torchvision's detectors for the zoo, with random weights, fitted norms, and thresholds at which they find boxes."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torchvision import models

SIDE = 160
_SIZES = {"min_size": SIDE, "max_size": SIDE}


def detector(name: str, **options: Any) -> torch.nn.Module:
    """Make a detector. Without fitted norms, its outputs would hardly depend on the picture."""
    torch.manual_seed(0)
    model = models.get_model(name, weights=None, weights_backbone=None, **options).eval()
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = None
            norm.train()
    with torch.no_grad():
        model(list(torch.rand(4, 3, SIDE, SIDE)))
    return model.eval()


ssdlite = partial(detector, "ssdlite320_mobilenet_v3_large")
retinanet = partial(detector, "retinanet_resnet50_fpn", score_thresh=0.015, **_SIZES)
fcos = partial(detector, "fcos_resnet50_fpn", score_thresh=0.09, **_SIZES)
faster_rcnn = partial(detector, "fasterrcnn_mobilenet_v3_large_320_fpn", box_score_thresh=0.015, **_SIZES)
mask_rcnn = partial(detector, "maskrcnn_resnet50_fpn", box_score_thresh=0.015, **_SIZES)
