"""What the makers of inputs know about a model, and what they return."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from workbench.logs import ignoring
from workbench.models.console_output import collected_output
from workbench.models.load_errors import optional_package
from workbench.models.signature import parameters_of, required_parameters

BATCH = {0: "batch"}


class Input(NamedTuple):
    """An example tensor, and the names of the axes that may vary."""

    tensor: torch.Tensor
    axes: Mapping[int, str] = BATCH


Inputs = Mapping[str, Input]
# Given the inputs that are made already, a maker yields the forms that its input may have, the likeliest first.
Maker = Callable[["Subject", Inputs], Iterator[Input]]


class Subject:
    """A model of transformers, and the method that needs an example."""

    def __init__(self, module: Any, method: str) -> None:
        self.module = module
        self.config = module.config
        parameters = parameters_of(getattr(module, method))
        self.parameters = [parameter.name for parameter in parameters]
        self.takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self.required = required_parameters(getattr(module, method))

    def setting(self, name: str, *parts: str) -> Any:
        """Look for a setting in the named sub-configs, and then in the config itself."""
        holders = (*(getattr(self.config, part, None) for part in parts), self.config)
        return next((value for holder in holders if (value := getattr(holder, name, None)) is not None), None)

    def settings(self, *names: str) -> list[Any]:
        """List the different values that settings have anywhere in the config, by the order of their names."""
        values = [getattr(config, name, None) for name in names for config in _configs_in(self.config)]
        return [value for index, value in enumerate(values) if value and value not in values[:index]]

    def size(self, *names: str, default: int = 1) -> int:
        """Return the first whole number among `settings`."""
        return next((value for value in self.settings(*names) if isinstance(value, int)), default)

    def layer_widths(self) -> list[int]:
        """List the input widths of the layers outside numbered blocks. One of them reads the model's input."""
        outer = [part for path, part in self.module.named_modules() if not re.search(r"\.\d", path)]
        widths = [part.in_features for part in outer if isinstance(part, torch.nn.Linear)]
        return [part.in_channels for part in outer if isinstance(part, torch.nn.Conv1d)] + widths

    @functools.cached_property
    def image_processor(self) -> Any:
        """The image processor that is stored with the model, or None."""
        return self.stored("AutoImageProcessor")

    def stored(self, auto_class: str) -> Any:
        """Load a processor from where the model came from, or return None."""
        if self.module.name_or_path:
            with collected_output(), ignoring(Exception, outcome=f"{auto_class} finds nothing for the model."):
                auto = getattr(optional_package("transformers"), auto_class)
                return auto.from_pretrained(self.module.name_or_path, trust_remote_code=False)
        return None


def _configs_in(config: Any) -> Iterator[Any]:
    yield config
    for value in vars(config).values():
        if hasattr(value, "model_type"):
            yield from _configs_in(value)


def mask_for(*names: str, leading_axes: int | None = None) -> Maker:
    """Return a maker of a mask of ones, for the first of some inputs that the example has."""

    def make(subject: Subject, made: Inputs) -> Iterator[Input]:
        masked = next((made[name] for name in names if name in made), None)
        if masked:
            tensor, axes = masked
            kept = range(tensor.ndim)[:leading_axes]
            mask = torch.ones(tensor.shape[:leading_axes], dtype=torch.int64)
            yield Input(mask, {axis: name for axis, name in axes.items() if axis in kept})

    return make
