"""Naming the tensors in a model's arguments and results."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from workbench.errors import InputError, LoadError, listing, suggest
from workbench.logs import log_ignored
from workbench.models.trees import TreePath, leaves, map_leaves

Tensors = dict[str, torch.Tensor]

CACHE_PARAMETERS = ("cache", "past_key_values")  # transformers has used both
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)
# transformers' caches, under the names that ONNX users know them by.
_CACHE_WORDS = {
    "layers": None,
    "keys": "key",
    "values": "value",
    "self_attention_cache": "decoder",
    "cross_attention_cache": "encoder",
}


@dataclass(frozen=True, eq=False)
class Arguments:
    """The example arguments of a call. Their tensors can be replaced by name, and the rest stays as given."""

    positional: dict[str, Any]  # by parameter name
    keywords: dict[str, Any]
    names: dict[TreePath, str]

    @classmethod
    def bind(cls, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        """Name the tensors of a call after the function's parameters."""
        positional = dict(zip(_positional_names(function, len(args)), args, strict=True))
        repeated = positional.keys() & kwargs.keys()
        if repeated:
            raise InputError(f"The example gives {', '.join(repeated)} twice.", code="bad-example")
        return cls.named(positional, kwargs)

    @classmethod
    def named(cls, positional: Mapping[str, Any], keywords: Mapping[str, Any]) -> Arguments:
        """Name the tensors of arguments whose parameters are known."""
        paths = [path for path, _ in leaves({**positional, **keywords})]
        return cls(dict(positional), dict(keywords), _input_names(paths))

    @property
    def by_name(self) -> dict[str, Any]:
        """All arguments, by parameter name."""
        return self.positional | self.keywords

    @property
    def tensors(self) -> Tensors:
        """The example's tensors."""
        return {self.names[path]: tensor for path, tensor in leaves(self.by_name)}

    def bound(self, function: Callable[..., Any], tensors: Mapping[str, torch.Tensor]) -> Callable[[], Any]:
        """Return a call of the function with other tensors in the example's places."""
        filled = map_leaves(self.by_name, lambda path, _: tensors[self.names[path]])
        positional, keywords = (
            [filled[name] for name in self.positional],
            {name: filled[name] for name in self.keywords},
        )
        return lambda: function(*positional, **keywords)


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """List a function's parameters, also for TorchScript methods."""
    schema = getattr(function, "schema", None)
    if schema:
        return [_script_parameter(argument) for argument in schema.arguments[1:]]
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:
        log_ignored("The function has no signature, as is usual for a built-in, so its parameters are unknown.")
        return []


def required_parameters(function: Callable[..., Any]) -> list[str]:
    """Name the parameters that have no default."""
    named = (item for item in parameters_of(function) if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD))
    return [item.name for item in named if item.default is item.empty]


def owner_of(module: torch.nn.Module, method: str) -> tuple[torch.nn.Module, str]:
    """Return the module and its method that a name such as ``decode``, ``model.encoder`` or ``vae.decode`` means."""
    owner, steps = module, method.split(".")
    for index, step in enumerate(steps):
        found = getattr(owner, step, None)
        if isinstance(found, torch.nn.Module):
            owner = found
        elif callable(found) and index == len(steps) - 1:
            return owner, step
        else:
            raise LoadError(_no_such_method(module, owner, steps[:index], step), code="unknown-name")
    if isinstance(owner, torch.nn.ModuleList | torch.nn.ModuleDict):
        parts = [f"{method}.{name}" for name, _ in owner.named_children()]
        raise LoadError(f"{method} only holds other modules. Choose from {listing(parts)}.", code="bad-option")
    return owner, "forward"


def submodule_named(module: torch.nn.Module, name: str) -> str | None:
    """Return the shortest path of a submodule that ends in a name, such as ``model.encoder`` for ``encoder``."""
    return min((path for path, _ in module.named_modules() if f".{path}".endswith(f".{name}")), key=len, default=None)


def _no_such_method(module: torch.nn.Module, owner: torch.nn.Module, path: list[str], name: str) -> str:
    own = [item for item in dir(type(owner)) if not item.startswith("_") and not hasattr(torch.nn.Module, item)]
    choices = [".".join([*path, item]) for item in ("forward", *dict(owner.named_children()), *own)]
    elsewhere = submodule_named(module, name)
    method = ".".join([*path, name])
    advice = f"Did you mean {elsewhere!r}?" if elsewhere else suggest(method, choices)
    return f"{type(module).__name__} has no method or submodule {method!r}. {advice}"


def _script_parameter(argument: Any) -> inspect.Parameter:
    default = argument.default_value if argument.has_default_value() else inspect.Parameter.empty
    return inspect.Parameter(argument.name.replace(".", "_"), inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)


def _positional_names(function: Callable[..., Any], count: int) -> list[str]:
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = [parameter.name for parameter in parameters_of(function) if parameter.kind in kinds][:count]
    return names + [f"input_{index}" for index in range(len(names), count)]


def _input_names(paths: Sequence[TreePath]) -> dict[TreePath, str]:
    """Name the tensors of a dict or a dataclass by their own keys, unless that makes two names the same."""
    short = {path: _short_input_name(path) for path in paths}
    uses = Counter(short.values())
    names = {path: name if uses[name] == 1 else _dotted(path) for path, name in short.items()}
    return _distinct(names, ())


def _short_input_name(path: TreePath) -> str:
    has_own_key = len(path) > 1 and isinstance(path[1], str) and not _is_cache(path)
    return _dotted(path[1:] if has_own_key else path)


def name_outputs(result: Any, input_names: Collection[str], wanted: Sequence[str] | None) -> Tensors:
    """Return the tensors and numbers of a result by name: all of them, or the wanted ones in that order."""
    found = _results_in(result)
    plain = {path: _output_name(path) for path in found}
    names = _distinct(plain, input_names)
    if not found:
        raise InputError(f"The model returns no tensor, but a {type(result).__name__}.", code="no-tensor-output")
    chosen = list(found)
    if wanted is not None:
        chosen = [path for name in wanted for path in _select(name, plain, names)]
    return {names[path]: _as_real_tensor(found[path]) for path in chosen}


def result_like(example: Any, input_names: Collection[str], outputs: Tensors) -> Any:
    """Undo `name_outputs`: return a result with the structure of an example, and with other outputs in it."""
    names = _distinct({path: _output_name(path) for path in _results_in(example)}, input_names)

    def replaced(path: TreePath, old: Any) -> Any:
        if path not in names:
            return old
        new = outputs[names[path]]
        if not isinstance(old, torch.Tensor):
            return type(old)(new.item())
        return (torch.view_as_complex(new) if old.is_complex() else new).to(old.device, old.dtype)

    return map_leaves(example, replaced, (torch.Tensor, *_NUMBERS))


def _results_in(result: Any) -> dict[TreePath, Any]:
    return {
        path: leaf
        for path, leaf in leaves(result, (torch.Tensor, *_NUMBERS))
        if isinstance(leaf, torch.Tensor) or _is_plain_result(result, path)
    }


def _is_plain_result(result: Any, path: TreePath) -> bool:
    """Return whether a number is a result of the model, and not just an attribute of an object that it returns."""
    return len(path) <= 1 and isinstance(result, (Mapping, tuple, list, *_NUMBERS))


def _select(name: str, plain: Mapping[TreePath, str], names: Mapping[TreePath, str]) -> list[TreePath]:
    paths = [path for path in plain if name in (plain[path], names[path]) or plain[path].startswith(f"{name}.")]
    if not paths:
        raise InputError(
            f"The model has no output named {name!r}. {suggest(name, names.values())}", code="unknown-name"
        )
    return paths


def _output_name(path: TreePath) -> str:
    if not path or isinstance(path[0], int):
        return _dotted(("output", *path))
    if path[0] in CACHE_PARAMETERS and len(path) > 1:
        return _dotted(("present", *path[1:]))
    return _dotted(path)


def _is_cache(path: TreePath) -> bool:
    return "layers" in path and path[-1] in ("keys", "values")


def _dotted(path: TreePath) -> str:
    words = [str(key) for key in path]
    if not _is_cache(path):
        return ".".join(words)
    renamed = [_CACHE_WORDS.get(word, word) for word in words]
    return ".".join(word for word in renamed if word is not None)


def _distinct(names: Mapping[TreePath, str], taken: Collection[str]) -> dict[TreePath, str]:
    """Add suffixes until the names differ from each other, and from those that are ``taken`` by inputs."""
    suffix = "_out" if taken else "_"
    used = set(taken)
    distinct = {}
    for path, name in names.items():
        while name in used:
            name += suffix
        used.add(name)
        distinct[path] = name
    return distinct


def _as_real_tensor(leaf: Any) -> torch.Tensor:
    if isinstance(leaf, torch.Tensor):
        return torch.view_as_real(leaf.resolve_conj()) if leaf.is_complex() else leaf
    if isinstance(leaf, bool):
        return torch.tensor(leaf)
    return torch.full((), leaf, dtype=torch.int64 if isinstance(leaf, int | torch.SymInt) else torch.float32)
