"""Small convolutional networks and detection heads."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from verdict_subjects import Input, Subject, Values, holes, normal, pixel_boxes, uniform

Norm = Callable[[int], nn.Module]


def _instance_norm(channels: int) -> nn.Module:
    return nn.InstanceNorm2d(channels, affine=True)


def _group_norm(channels: int) -> nn.Module:
    return nn.GroupNorm(2, channels)


def _block(inputs: int, outputs: int, norm: Norm = nn.BatchNorm2d, stride: int = 1, pad: str = "zeros") -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, padding_mode=pad), norm(outputs), nn.ReLU())


def _pooled_head(channels: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


class _Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class _Gated(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features * super().forward(features)


def _lenet() -> nn.Module:
    first = nn.Conv2d(3, 6, 3), nn.Tanh(), nn.AvgPool2d(3, 2, 1)
    second = nn.Conv2d(6, 8, 3), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(32, 10), nn.Softmax(1))


def _resnet() -> nn.Module:
    residual = _Residual(_block(8, 8), nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8))
    return nn.Sequential(_block(3, 8), nn.MaxPool2d(3, 2, 1), residual, nn.ReLU(), _pooled_head(8, 10))


def _mobilenet() -> nn.Module:
    excite = _Gated(nn.AdaptiveAvgPool2d(1), nn.Conv2d(12, 12, 1), nn.Hardsigmoid())
    depthwise = nn.Conv2d(12, 12, 3, padding=1, groups=12), nn.BatchNorm2d(12), nn.Hardswish()
    inverted = _Residual(nn.Conv2d(6, 12, 1), nn.ReLU6(), *depthwise, excite, nn.Conv2d(12, 6, 1))
    return nn.Sequential(_block(3, 6, stride=2), inverted, _pooled_head(6, 7))


def _style_transfer() -> nn.Module:
    stem = nn.ReflectionPad2d(2), nn.Conv2d(3, 8, 5), _instance_norm(8), nn.ReLU()
    residual = _Residual(nn.ReflectionPad2d(1), nn.Conv2d(8, 8, 3), _instance_norm(8))
    return nn.Sequential(*stem, residual, nn.Upsample(scale_factor=2), nn.Conv2d(8, 3, 3, padding=1))


def _super_resolution() -> nn.Module:
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.PReLU(8), nn.Conv2d(8, 12, 3, padding=1), nn.PixelShuffle(2))


def _generator() -> nn.Module:
    first = nn.Linear(8, 64), nn.Unflatten(1, (4, 4, 4)), nn.BatchNorm2d(4), nn.LeakyReLU(0.2)
    return nn.Sequential(*first, nn.ConvTranspose2d(4, 6, 4, 2, 1), nn.ELU(), nn.Conv2d(6, 3, 1), nn.Tanh())


def _image_translator() -> nn.Module:
    """A flat image stays flat under this padding, and each InstanceNorm then amplifies the rounding."""
    blocks = (_block(inputs, 6, _instance_norm, pad="reflect") for inputs in (3, 6, 6))
    return nn.Sequential(*blocks, nn.Conv2d(6, 3, 1), nn.Tanh())


class _UNet(nn.Module):
    def __init__(self, norm: Norm) -> None:
        super().__init__()
        self.top, self.bottom, self.merge = _block(3, 4, norm), _block(4, 8, norm), _block(8, 4, norm)
        self.up, self.head = nn.ConvTranspose2d(8, 4, 2, 2), nn.Conv2d(4, 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        top = self.top(image)
        bottom = self.up(self.bottom(functional.max_pool2d(top, 2)))
        return self.head(self.merge(torch.cat([top, bottom], 1)))


class _Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.head = _block(3, 6, stride=2), nn.Conv2d(6, 4, 1)
        self.near, self.far = nn.Conv2d(6, 6, 3, padding=1), nn.Conv2d(6, 6, 3, padding=2, dilation=2)

    def forward(self, image: Tensor) -> Tensor:
        features = self.stem(image)
        logits = self.head(functional.gelu(self.near(features) + self.far(features)))
        return functional.interpolate(logits, scale_factor=2, mode="bilinear").softmax(1)


class _Inpainter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fill = nn.Sequential(_block(4, 6, _group_norm), nn.Conv2d(6, 3, 3, padding=1), nn.Sigmoid())

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        mean = functional.avg_pool2d(image * mask, 3, 1, 1) / (functional.avg_pool2d(mask, 3, 1, 1) + 1e-6)
        return image * mask + self.fill(torch.cat([mean, mask], 1)) * (1 - mask)


class _OpticalFlow(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Sequential(_block(3, 6, nn.InstanceNorm2d, 2), _block(6, 6, nn.InstanceNorm2d))
        self.head = nn.Conv2d(7, 2, 3, padding=1)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        before, after = self.encode(first / 127.5 - 1), self.encode(second / 127.5 - 1)
        return 8 * self.head(torch.cat([after - before, (before * after).mean(1, keepdim=True)], 1))


class _DepthAndConfidence(nn.Module):
    """Millimetres, a probability and a tiny slope are channels of one output."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _block(3, 6, _group_norm)
        self.depth, self.confidence, self.slope = (nn.Conv2d(6, 1, 3, padding=1) for _ in range(3))

    def forward(self, image: Tensor) -> Tensor:
        features = self.stem(image)
        depth = 1000 * functional.softplus(self.depth(features))
        return torch.cat([depth, self.confidence(features).sigmoid(), 1e-3 * self.slope(features)], 1)


class _BilinearPooling(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.head = _block(3, 6), nn.Linear(6, 4)

    def forward(self, image: Tensor) -> Tensor:
        features = self.stem(image).reshape(image.shape[0], 6, -1)
        return self.head(features @ features.transpose(1, 2) / 256)


class _Yolo(nn.Module):
    """Each row is a box in pixels, followed by three scores."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(_block(3, 8, stride=2), nn.Conv2d(8, 8, 3, 2, 1), nn.SiLU())
        self.boxes, self.scores = nn.Conv2d(8, 4, 1), nn.Conv2d(8, 3, 1)
        self.register_buffer("grid", torch.cartesian_prod(torch.arange(4.0), torch.arange(4.0)))

    def forward(self, image: Tensor) -> Tensor:
        features = self.stem(image)
        boxes, scores = (head(features).flatten(2).transpose(1, 2).sigmoid() for head in (self.boxes, self.scores))
        return torch.cat([(boxes[..., :2] + self.grid) * 160, (2 * boxes[..., 2:]) ** 2 * 120, scores], -1)


class _AnchorFree(nn.Module):
    """Distances in pixels and scores share the channel axis."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _block(3, 8, _group_norm, 2)
        self.sides, self.scores = nn.Conv2d(8, 4, 3, padding=1), nn.Conv2d(8, 2, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        features = self.stem(image)
        sides = 64 * self.sides(features).clamp(-2, 2).exp()
        return torch.cat([sides, (self.scores(features) - 3).sigmoid()], 1).flatten(2)


class _CenterNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = _block(3, 8, stride=2)
        self.heat, self.size, self.offset = (nn.Conv2d(8, 2, 3, padding=1) for _ in range(3))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = self.stem(image)
        return self.heat(features).sigmoid(), 100 * self.size(features).abs(), 0.01 * self.offset(features)


class _BoxRefiner(nn.Module):
    """Takes the logarithm of widths, so boxes with their corners swapped are not valid."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.shift, self.score = nn.Linear(10, 12), nn.Linear(12, 4), nn.Linear(12, 1)

    def forward(self, boxes: Tensor, features: Tensor) -> Tensor:
        size = boxes[:, 2:] - boxes[:, :2]
        hidden = self.hidden(torch.cat([features, (size / 100).log()], 1)).tanh()
        return torch.cat([boxes + 0.1 * self.shift(hidden) * size.repeat(1, 2), self.score(hidden).sigmoid()], 1)


class _MatrixNms(nn.Module):
    """Lowers each score by its box's largest overlap with a better one."""

    def __init__(self) -> None:
        super().__init__()
        self.score = nn.Linear(8, 1)

    def forward(self, boxes: Tensor, features: Tensor) -> Tensor:
        scores = self.score(features).sigmoid()
        start, end = boxes[:, :2], boxes[:, 2:]
        shared = (torch.minimum(end[:, None], end) - torch.maximum(start[:, None], start)).clamp(min=0).prod(-1)
        area = (end - start).prod(-1)
        overlap = shared / (area[:, None] + area - shared + 1e-6) * (scores < scores.T)
        return torch.cat([boxes, scores * (1 - overlap.amax(1, keepdim=True))], 1)


_PIXELS, _BYTES = uniform(), uniform(0, 255)
_BATCH = {"batch": (2, 1, 5)}
_SIDES = {"height": (16, 12, 24), "width": (20, 16)}
_ALL = {"batch": (2, 1), **_SIDES}
_BOXES = {"boxes": Input(("count", 4), pixel_boxes), "features": Input(("count", 8), normal())}


def _fixed(values: Values = _PIXELS) -> Input:
    return Input(("batch", 3, 16, 16), values)


def _free(values: Values = _PIXELS, channels: int = 3) -> Input:
    return Input(("batch", channels, "height", "width"), values)


IMAGE_MODELS = (
    Subject("lenet", _lenet, {"input": _fixed(normal())}, _BATCH),
    Subject("resnet", _resnet, {"input": _free(normal())}, _ALL, "default"),
    Subject("mobilenet", _mobilenet, {"input": _fixed(normal())}, _BATCH, "default"),
    Subject("style-transfer", _style_transfer, {"input": _free(_BYTES)}, _ALL),
    Subject("image-translator", _image_translator, {"input": _free(uniform(-1, 1))}, _ALL, "default"),
    Subject("super-resolution", _super_resolution, {"input": Input((1, 3, "height", "width"), _PIXELS)}, _SIDES),
    Subject("generator", _generator, {"input": Input(("batch", 8), normal())}, _BATCH, "default"),
    Subject("unet-batch-norm", lambda: _UNet(nn.BatchNorm2d), {"image": _free()}, _ALL),
    Subject("unet-instance-norm", lambda: _UNet(_instance_norm), {"image": _free()}, _ALL),
    Subject("unet-group-norm", lambda: _UNet(_group_norm), {"image": _fixed()}, _BATCH, "default"),
    Subject("segmenter", _Segmenter, {"image": _free()}, _ALL),
    Subject("inpainter", _Inpainter, {"image": _free(), "mask": _free(holes, 1)}, _ALL),
    Subject("optical-flow", _OpticalFlow, {"first": _fixed(_BYTES), "second": _fixed(_BYTES)}, _BATCH, "default"),
    Subject("depth", _DepthAndConfidence, {"image": _free()}, _ALL),
    Subject("bilinear-pooling", _BilinearPooling, {"image": _fixed()}, {"batch": (1, 2, 3)}),
    Subject("yolo", _Yolo, {"image": _fixed()}, _BATCH),
    Subject("anchor-free", _AnchorFree, {"image": _free()}, _ALL, channel_axis=1),
    Subject("centernet", _CenterNet, {"image": Input((1, 3, 16, 16), _PIXELS)}, exporter="default"),
    Subject("box-refiner", _BoxRefiner, _BOXES, {"count": (6, 1, 20)}, "default"),
    Subject("matrix-nms", _MatrixNms, _BOXES, {"count": (10, 3, 25)}),
)
