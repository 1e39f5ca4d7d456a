"""The coverage suite with a small model of each of timm's families, at its usual input size."""

from __future__ import annotations

import timm
import torch
from coverage_case import Case, with_calibrated_norms, with_lively_weights


def names() -> list[str]:
    """List the families, which are timm's modules of models."""
    return timm.list_modules()


def _parameter_count(name: str) -> float:
    try:
        with torch.device("meta"):
            return sum(weight.numel() for weight in timm.create_model(name).parameters())
    except (RuntimeError, NotImplementedError):  # the constructor needs values
        return float("inf")


def make(name: str) -> Case:
    """Make a family's smallest model, of those with the shortest names. Longer names are mostly variants."""
    models = [model for model in timm.list_models(module=name) if not model.startswith("test_")]
    small = [model for model in models if any(word in model for word in ("atto", "nano", "tiny", "small"))]
    smallest = min(sorted(small or models, key=len)[:6], key=_parameter_count)
    return Case(with_calibrated_norms(with_lively_weights(timm.create_model(smallest))))
