"""Loading the built-in demo models: the source ``demo:NAME``."""

from __future__ import annotations

import importlib

import torch

from workbench.errors import LoadError, suggest
from workbench.models.sources.source import Loaded, Usage

DEMOS = ("classifier", "inpaint", "multiview", "vae", "overflow", "detector")


def load_demo(name: str) -> Loaded:
    """Make a demo, with the same weights each time."""
    name = name.lower()
    if name not in DEMOS:
        raise LoadError(f"There is no demo named {name!r}. {suggest(name, DEMOS)}", code="unknown-name")
    demo = importlib.import_module(f"workbench.models.demos.{name}")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        module, example = demo.create()
    return Loaded(module.eval(), f"demo:{name}", Usage(example), getattr(demo, "METHOD", "forward"))
