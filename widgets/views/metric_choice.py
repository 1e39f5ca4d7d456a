"""The choice of what a verdict is based on."""

from __future__ import annotations

from typing import Any

from ..controls import LABEL_STYLE, Dropdown, offer

_CHOICES = [
    ("the values", None),
    ("top-1 agreement", "top1"),
    ("accuracy", "accuracy"),
    ("cosine", "cosine"),
    ("mask IoU", "mask_iou"),
    ("detection agreement", "detections"),
]


def metric_choice() -> Dropdown:
    """Make the field."""
    return Dropdown(description="Judge by", options=_CHOICES, style=LABEL_STYLE, layout={"width": "230px"})


def show_metric(field: Dropdown, metric: Any) -> None:
    """Choose a metric. One from Python that the field lacks is added to it."""
    is_listed = any(metric == value for _, value in _CHOICES)
    if metric != field.value:
        offer(field, _CHOICES if is_listed else [*_CHOICES, (getattr(metric, "__name__", str(metric)), metric)], metric)
