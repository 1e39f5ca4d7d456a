"""The coverage suite with the smallest model of each of torchvision's families, at its usual input size."""

from __future__ import annotations

from collections import defaultdict

from coverage_case import Case, with_calibrated_norms, with_lively_weights
from torchvision import models

import workbench as wb


def _parameter_count(name: str) -> int:
    return min(weights.meta["num_params"] for weights in models.get_model_weights(name))


def names() -> list[str]:
    """Name a model of each of torchvision's modules. Those in `quantization` repeat other families."""
    families = defaultdict(list)
    for name in models.list_models(exclude="quantized_*"):
        families[models.get_model_builder(name).__module__].append(name)
    return [min(family, key=_parameter_count) for family in families.values()]


def make(name: str) -> Case:
    """Make a model with random weights."""
    module = wb.load(f"torchvision:{name}", weights="random").module
    return Case(with_calibrated_norms(with_lively_weights(module)))
