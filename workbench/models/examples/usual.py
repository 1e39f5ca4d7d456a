"""How a module is usually called, as far as its library knows."""

from __future__ import annotations

import torch

from workbench.errors import LoadError
from workbench.findings import mention
from workbench.models.sources.diffusers_usage import diffusers_usage
from workbench.models.sources.source import Usage
from workbench.models.sources.timm_models import timm_usage
from workbench.models.sources.torchvision_models import torchvision_usage
from workbench.models.sources.transformers_usage.usage import transformers_usage


def usage_of(module: torch.nn.Module, method: str, cache: bool) -> Usage:
    """Work out the usual call from the library that defines the method. A subclass's own method may take anything."""
    definer = next((cls for cls in type(module).__mro__ if method in vars(cls)), type(module))
    library = definer.__module__
    if hasattr(module, "main_input_name") and hasattr(module, "can_generate"):
        usage = transformers_usage(module, method, cache=cache)
        return usage if library.startswith("transformers") else Usage()
    if cache:
        raise LoadError(
            f"{mention('cache', True)} is for transformers' models; give others their cache in {mention('example')}.",
            code="inapplicable-option",
        )
    if library.startswith("diffusers.") and hasattr(module, "config"):
        return diffusers_usage(module, method)
    if library.startswith("timm.") and hasattr(module, "pretrained_cfg") and method in ("forward", "forward_features"):
        return timm_usage(module, method)
    if library.startswith("torchvision.models.") and _is_whole_torchvision_model(module) and method == "forward":
        return torchvision_usage(module)
    return Usage()


def _is_whole_torchvision_model(module: torch.nn.Module) -> bool:
    first = next((part for part in module.modules() if isinstance(part, torch.nn.Conv2d | torch.nn.Conv3d)), None)
    return first is not None and first.in_channels == 3
