"""Finding a model's weights in a checkpoint, however they are nested and prefixed, and putting them in."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from workbench.errors import LoadError, listing
from workbench.files import split_section
from workbench.findings import Finding, mention
from workbench.models.checkpoints.ema import EMA_KEY, find_ema_weights
from workbench.models.checkpoints.reader import read_checkpoint, weights_report
from workbench.models.load_errors import load_errors

_MAX_DEPTH = 8
_MAX_ENTRIES = 2_000_000


def load_weights(module: torch.nn.Module, weights: Any, *, trust: bool) -> tuple[tuple[str, ...], list[Finding]]:
    """Load a state dict or a file into a module. Return the names of the missing weights, and a report."""
    origin, stored = _read_weights(weights, trust=trust)
    state = module.state_dict(keep_vars=True)
    own = {_without_wrappers(key): key for key in state}
    prefix, findings = _choose_prefix(stored, {key: state[name] for key, name in own.items()}, origin)
    chosen = {key.removeprefix(prefix): value for key, value in stored.items() if key.startswith(prefix)}
    chosen = {own.get(key, key): value for key, value in chosen.items()}
    is_only_plain_set = not EMA_KEY.search(prefix) and not findings
    other_keys = stored.keys() - {prefix + key for key in state}
    if is_only_plain_set and any(EMA_KEY.search(key) for key in other_keys):
        ema_weights = find_ema_weights(module, stored, prefix)
        chosen = {key: value for key, value in chosen.items() if key in state or not EMA_KEY.search(key)} | ema_weights
        findings.append(_ema_finding(origin, prefix, were_loaded=bool(ema_weights)))
    _check_shapes(chosen, state, origin)
    _check_types(chosen, state, origin)
    with load_errors(f"The weights in {origin} don't fit the model", code="weights-mismatch"):
        result = module.load_state_dict(chosen, strict=False)
    # safetensors stores tied weights once.
    filled = {id(state[name]) for name in state.keys() - set(result.missing_keys)}
    missing = tuple(name for name in result.missing_keys if id(state.get(name)) not in filled)
    place = f"{origin}, under {prefix[:-1]}" if prefix else origin
    return missing, [weights_report(len(state) - len(missing), len(state), place, result.unexpected_keys), *findings]


def _read_weights(weights: Any, *, trust: bool) -> tuple[str, dict[str, Any]]:
    """Return what to call the weights in messages, and their tensors by dotted key."""
    origin = "the state dict"
    section = None
    if isinstance(weights, str | os.PathLike):
        path, section = split_section(weights)
        origin = path.name
        weights = read_checkpoint(path, trust=trust)
    stored = dict(_entries(weights, "", iter(range(_MAX_ENTRIES))))
    if section:
        stored = {key: value for key, value in stored.items() if key.startswith(f"{section}.")}
    if not stored:
        where = f" under {section!r}" if section else ""
        raise LoadError(f"{origin} holds no weights{where}.", code="weights-mismatch")
    return origin, stored


def _ema_finding(origin: str, prefix: str, *, were_loaded: bool) -> Finding:
    outcome = "and those were loaded" if were_loaded else "which don't fit this model and were not loaded"
    fix = None
    if were_loaded and prefix:
        plain_weights = mention("weights", f"{origin}:{prefix[:-1]}")
        fix = f"To load the plain weights, give {plain_weights}."
    return Finding("load", f"{origin} also holds EMA weights, {outcome}.", fix=fix, code="other-weights")


def _entries(content: Any, prefix: str, budget: Iterator[int], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Flatten nested dicts into dotted keys, so that nesting is just one more prefix."""
    if next(budget, None) is None:
        raise LoadError(f"The checkpoint is past the limit of {_MAX_ENTRIES:,} entries.", code="past-limit")
    if isinstance(content, torch.nn.Module):
        content = content.state_dict()
    if isinstance(content, torch.Tensor) or prefix.endswith("_extra_state"):
        yield _without_wrappers(prefix), content
    elif isinstance(content, Mapping | list | tuple) and depth < _MAX_DEPTH:
        items = content.items() if isinstance(content, Mapping) else enumerate(content)
        for key, value in items:
            yield from _entries(value, f"{prefix}.{key}" if prefix else str(key), budget, depth + 1)


def _without_wrappers(key: str) -> str:
    """Drop what torch.compile and DataParallel add to names, around the model or any part of it."""
    *parents, last = key.split(".")
    return ".".join([*(part for part in parents if part not in ("_orig_mod", "module")), last])


def _choose_prefix(stored: Mapping[str, Any], own: Mapping[str, Any], origin: str) -> tuple[str, list[Finding]]:
    """Find the prefix under which most of the model's names, and then most of its shapes, are stored.

    Among equally good prefixes, that of the EMA weights wins. The finding names the sets that were not chosen.
    """
    named: Counter[str] = Counter()
    fitting: Counter[str] = Counter()
    for key, value in stored.items():
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
            if key[start:] in own:
                named[key[:start]] += 1
                if _shape(value) == _shape(own[key[start:]]):
                    fitting[key[:start]] += 1
    if not named:
        raise LoadError(
            f"No weight in {origin} belongs to this model: it has {listing(stored, 3)}, "
            f"and the model has {listing(own, 3) or 'no weights'}.",
            code="weights-mismatch",
        )
    most = max((named[prefix], fitting[prefix]) for prefix in named)
    best = sorted((prefix for prefix in named if (named[prefix], fitting[prefix]) == most), key=len)
    averaged = [prefix for prefix in named if EMA_KEY.search(prefix)]
    # Weights at the top level have the empty prefix, which sorts first and needs no choice.
    is_tied = len(best) > 1 and best[0] != ""
    if is_tied and len(set(averaged) & set(best)) != 1:
        choices = listing(prefix[:-1] for prefix in best)
        raise LoadError(
            f"{origin} holds several sets of weights that fit ({choices}); pick one, as in '{origin}:{best[0][:-1]}'.",
            code="ambiguous-choice",
        )
    chosen = next((prefix for prefix in best if prefix in averaged), best[0])
    others = [prefix[:-1] for prefix in dict.fromkeys((*best, *averaged)) if prefix and prefix != chosen]
    if not others:
        return chosen, []
    message = f"{origin} also holds weights under {listing(others, 4)}."
    other_weights = mention("weights", f"{origin}:{others[0]}")
    return chosen, [Finding("load", message, fix=f"To load those, give {other_weights}.", code="other-weights")]


def _shape(value: Any) -> list[int] | None:
    return list(value.shape) if isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value) else None


def _check_shapes(chosen: Mapping[str, Any], state: Mapping[str, Any], origin: str) -> None:
    wrong = [
        f"{name} is {_shape(value)} there and {_shape(state[name])} in the model"
        for name, value in chosen.items()
        if _shape(state.get(name)) not in (None, _shape(value))
    ]
    if wrong:
        message = f"The weights in {origin} are for a model of another size: {listing(wrong, 2)}."
        fix = f"Give the model the arguments that it was trained with, in {mention('config')}."
        raise LoadError(Finding("load", message, fix=fix, code="weights-mismatch"))


def _check_types(chosen: Mapping[str, Any], state: Mapping[str, Any], origin: str) -> None:
    for name, value in chosen.items():
        own = state.get(name)
        if not isinstance(own, torch.Tensor) or not isinstance(value, torch.Tensor):
            continue
        is_quantized = value.dtype in (torch.int8, torch.uint8) and value.ndim > 1
        if is_quantized and own.is_floating_point():
            raise LoadError(
                f"The weights in {origin} are quantized ({name} is {value.dtype}), and this model is not.",
                code="weights-mismatch",
            )
