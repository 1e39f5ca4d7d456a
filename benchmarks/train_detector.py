"""Trains the weights of demo:detector, and measures them on other pictures. It takes some minutes on one core."""

from __future__ import annotations

import argparse
import io
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torchvision import ops

from workbench.inputs.images import plain
from workbench.models.demos import detector
from workbench.models.demos.scenes import SHAPES, Scene, draw_scene

SIDE = detector.SIDE
BATCH = 16
NEAR = 7  # a cell within this many pixels of a shape's centre predicts it


def photographed(rng: np.random.Generator) -> Scene:
    """Draw a scene of any size, with a camera's grain and JPEG's blur, and letterbox it."""
    width, height = rng.integers(SIDE, 2 * SIDE, 2).tolist() if rng.random() < 0.6 else (SIDE, SIDE)
    picture, boxes, labels = draw_scene(rng, int(rng.integers(0, 9)), width, height)
    if rng.random() < 0.5:
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=int(rng.integers(50, 95)))
        picture = Image.open(file)
    factor = SIDE / max(width, height)
    size = round(width * factor), round(height * factor)
    corner = (SIDE - size[0]) // 2, (SIDE - size[1]) // 2
    canvas = Image.new("RGB", (SIDE, SIDE), (114, 114, 114))
    canvas.paste(picture.resize(size, rng.choice([Image.Resampling.BILINEAR, Image.Resampling.NEAREST])), corner)
    return Scene(canvas, boxes * factor + np.tile(corner, 2).astype(np.float32), labels)


def as_images(scenes: list[Scene]) -> torch.Tensor:
    """Stack the pictures, with some grain."""
    images = torch.from_numpy(np.stack([plain(3)(scene.picture) for scene in scenes]))
    return (images + 0.04 * torch.rand(len(scenes), 1, 1, 1) * torch.randn(images.shape)).clamp(0, 1)


def loss_of(network: detector.Network, scenes: list[Scene]) -> torch.Tensor:
    """Return the error in the scores of all cells, plus that in the boxes of the cells near a shape."""
    cells = network(as_images(scenes)).transpose(1, 2)
    scores, boxes = torch.zeros(*cells.shape[:2], len(SHAPES)), torch.zeros(*cells.shape[:2], 4)
    for number, scene in enumerate(scenes):
        for box, label in zip(torch.from_numpy(scene.boxes), scene.labels, strict=True):
            is_near = (network.cells.T - (box[:2] + box[2:]) / 2).abs().amax(1) <= NEAR
            scores[number, is_near, label], boxes[number, is_near] = 1, box
    has_shape = scores.any(2)
    predicted = ops.box_convert(cells[has_shape][:, :4], "cxcywh", "xyxy")
    box_error = ops.generalized_box_iou_loss(predicted, boxes[has_shape], "sum")
    score_error = torch.nn.functional.binary_cross_entropy(cells[..., 4:], scores, reduction="sum")
    return (score_error + 3 * box_error) / has_shape.sum().clamp(min=1)


def train(network: detector.Network, steps: int) -> None:
    """Train on fresh pictures in each step."""
    rng = np.random.default_rng(1)
    torch.nn.init.constant_(network.head.bias[4:], -4)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.012, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(network, [photographed(rng) for _ in range(BATCH)]).backward()
        optimizer.step()
        schedule.step()


def measure(model: detector.Detector) -> str:
    """Count the shapes that are found with their class and an overlap above a half."""
    rng = np.random.default_rng(2)
    found = shapes = boxes = 0
    for scene in (photographed(rng) for _ in range(500)):
        with torch.no_grad():
            result = model(as_images([scene]))
        overlaps = ops.box_iou(torch.from_numpy(scene.boxes), result["boxes"])
        found += int(((overlaps > 0.5) & (torch.from_numpy(scene.labels)[:, None] == result["labels"])).any(1).sum())
        shapes, boxes = shapes + len(scene.boxes), boxes + len(result["boxes"])
    return f"It finds {found} of {shapes} shapes, and returns {boxes - found} other boxes."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4000)
    torch.manual_seed(0)
    trained = detector.Detector()
    train(trained.network, parser.parse_args().steps)
    weights = {name: tensor.contiguous() for name, tensor in trained.network.state_dict().items()}
    safetensors.torch.save_file(weights, Path(detector.__file__).with_name(detector.WEIGHTS))
    print(measure(trained.eval()))
