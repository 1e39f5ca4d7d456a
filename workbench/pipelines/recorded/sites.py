"""The submodules and methods that are to become parts, and catching the calls of them."""

from __future__ import annotations

import contextlib
import functools
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from workbench.errors import InputError, suggest
from workbench.models.signature import Arguments, owner_of
from workbench.models.state_guard import guarded_state, share_own_code
from workbench.models.torch_private import replace_call, without_wrappers


@dataclass(frozen=True, eq=False)
class Site:
    """A ``method`` of a module, its ``owner``, and the ``path`` by which the person names it."""

    path: str
    owner: torch.nn.Module
    method: str

    @property
    def name(self) -> str:
        """The path as a name for files."""
        return part_name(self.path)


Handler = Callable[[Site, Arguments, Callable[[], Any]], Any]  # gets a call's arguments, and a way to make the call


def part_name(path: str) -> str:
    """Turn ``vae.decode`` into ``vae_decode``."""
    return re.sub(r"\W", "_", path.strip())


def modules_in(whole: Any) -> dict[str, torch.nn.Module]:
    """Return a module's submodules, or those that any other object holds, also in a dict or a list."""
    if isinstance(whole, torch.nn.Module):
        return dict(whole.named_children())
    found: dict[str, Any] = {}
    for name, item in _items_of(whole) or getattr(whole, "__dict__", {}).items():
        found |= {str(name): item, **{f"{name}.{key}": inner for key, inner in _items_of(item)}}
    return {path: item for path, item in found.items() if isinstance(item, torch.nn.Module)}


def _items_of(holder: Any) -> list[tuple[Any, Any]]:
    if isinstance(holder, Mapping):
        return list(holder.items())
    return list(enumerate(holder)) if isinstance(holder, list | tuple) else []


def site_at(whole: Any, path: str) -> Site:
    """Find a submodule or a method by its dotted path."""
    root, rest = whole, path
    if not isinstance(whole, torch.nn.Module):
        modules = modules_in(whole)
        first = next((name for name in modules if f"{path}.".startswith(f"{name}.")), None)
        if first is None:
            message = f"{type(whole).__name__} holds no module {path!r}. {suggest(path, modules)}"
            raise InputError(message, code="unknown-name")
        root, rest = modules[first], path[len(first) + 1 :]
    owner, method = owner_of(root, rest or "forward")
    if without_wrappers(owner) is not owner:
        raise InputError(f"{path} is compiled or wrapped; give the model as it was before.", code="bad-option")
    share_own_code(root, owner)
    return Site(path, owner, method)


@contextlib.contextmanager
def intercepting(whole: Any, sites: Sequence[Site], handle: Handler) -> Iterator[None]:
    """Give each call of some sites to a handler, with seeded random numbers. What a site calls belongs to it."""
    inside: list[Site] = []

    def caught(site: Site, function: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)  # pipelines look at signatures
        def call(*args: Any, **kwargs: Any) -> Any:
            if inside:
                return original(*args, **kwargs)
            inside.append(site)
            try:
                return handle(site, Arguments.bind(function, args, kwargs), lambda: original(*args, **kwargs))
            finally:
                inside.pop()

        return call

    with contextlib.ExitStack() as stack:
        roots = [whole] if isinstance(whole, torch.nn.Module) else modules_in(whole).values()
        for module in roots:
            stack.enter_context(guarded_state(module))  # which also takes the handler out again
        stack.enter_context(_seeded())
        for site in sites:
            function = getattr(site.owner, site.method)
            vars(site.owner)[site.method] = caught(site, function, function)
            if site.method == "forward":
                replace_call(site.owner, functools.partial(caught, site, function))
        yield


@contextlib.contextmanager
def _seeded() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
            random.seed(0)
            np.random.seed(0)
            torch.manual_seed(0)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
