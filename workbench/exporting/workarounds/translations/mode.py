"""Putting the translations in the place of the functions that a model calls."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import torch
from torch import Tensor

from workbench.exporting.workarounds.translations import (  # noqa: F401 (they fill the tables)
    complex_numbers,
    elementwise,
    fourier,
    indexing,
    layers,
    matrices,
    pooling,
    regions,
    scans,
    sorting,
    statistics,
)
from workbench.exporting.workarounds.translations.table import COMPLEX, REAL, Translation
from workbench.logs import ignoring, log_ignored
from workbench.models.model import Model, caller_of
from workbench.models.state_guard import guarded_state

# PyTorch lets these run along an axis of a tensor that has none. ONNX doesn't.
_ALONG_AN_AXIS = {
    *("max", "min", "amax", "amin", "aminmax", "argmax", "argmin", "sum", "mean", "prod", "logsumexp", "all", "any"),
    *("norm", "vector_norm", "normalize", "cosine_similarity", "softmax", "softmin", "log_softmax", "std", "var"),
    *("sort", "argsort", "topk", "kthvalue", "median", "nanmedian", "mode", "nansum", "nanmean", "count_nonzero"),
    *("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp", "std_mean", "var_mean"),
    *("gather", "scatter", "scatter_add", "scatter_reduce", "index_add", "index_reduce"),
}
_IN_PLACE_OPERATORS = {"__ilshift__": "bitwise_left_shift_", "__irshift__": "bitwise_right_shift_", "__ipow__": "pow_"}
_RESHAPING_IN_PLACE = {"squeeze_", "unsqueeze_", "transpose_", "swapaxes_", "t_"}


class Translations(torch.overrides.TorchFunctionMode):
    """Replaces each call that has a translation for its arguments."""

    is_used = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = _translated(func, args, kwargs)
        if result is None:
            return func(*args, **kwargs)
        self.is_used = True
        return result


def calls_translated_op(model: Model) -> bool:
    """Run a model, and return whether it makes any call that has a translation."""
    caller, mode = caller_of(model), Translations()
    with ignoring(Exception, outcome="A translation fails. The export with it reports why."):
        with guarded_state(caller.module), mode:
            caller.call_bare(caller.fresh_tensors())
        return mode.is_used
    return True


def _translated(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Return the result of a call's translation, or None if it has none."""
    name = _name_of(func)
    if name in _RESHAPING_IN_PLACE or kwargs.get("out") is not None:
        return None
    kwargs = {key: value for key, value in kwargs.items() if key != "out"}
    name = _IN_PLACE_OPERATORS.get(name, name)
    if name.endswith("_") and not name.endswith("__") and name not in REAL:
        return _in_place(name.removesuffix("_"), args, kwargs)
    if _has_complex([*args, *kwargs.values()]):
        return _attempt(COMPLEX.get(name), (func, *args), kwargs)
    if name in _ALONG_AN_AXIS and args and _is_scalar(args[0]):
        return _on_vectors(func, args, kwargs)
    return _attempt(REAL.get(name), args, kwargs)


def _name_of(func: Any) -> str:
    name: str = getattr(func, "__name__", "")
    if name == "__get__":  # a property, such as x.mT
        name = getattr(func.__self__, "__name__", "")
    return name if name in REAL else name.removeprefix("special_").removeprefix("linalg_")


def _has_complex(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return any(map(_has_complex, item))
    dtype = item.dtype if isinstance(item, Tensor) else item
    return isinstance(item, complex) or (isinstance(dtype, torch.dtype) and dtype.is_complex)


def _is_scalar(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dim() == 0


def _attempt(translation: Translation | None, args: Any, kwargs: dict[str, Any]) -> Any:
    if translation is None:
        return None
    try:
        _signature(translation).bind(*args, **kwargs)
    except TypeError:
        log_ignored("The translation doesn't take these arguments, so PyTorch's own function is called.")
        return None
    return translation(*args, **kwargs)


_signature = functools.cache(inspect.signature)


def _in_place(name: str, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    """Translate a method such as ``mul_`` as ``mul`` and a copy."""
    if not (args and isinstance(args[0], Tensor) and hasattr(Tensor, name)):
        return None
    target, result = args[0], _translated(getattr(Tensor, name), args, kwargs)
    if result is None:
        return None
    return complex_numbers.copy_into(target, result) if target.is_complex() else target.copy_(result)


def _on_vectors(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run a function of scalars on vectors of one element."""
    has_axes = any(isinstance(item, Tensor) and item.dim() > 0 for item in (*args, *kwargs.values()))
    if has_axes and not _name_of(func).startswith(("index_", "scatter")):  # those keep the shape of their input
        return None
    args = [item[None] if _is_scalar(item) else item for item in args]
    kwargs = {key: item[None] if _is_scalar(item) else item for key, item in kwargs.items()}
    result = _translated(func, args, kwargs)
    if result is None:
        result = func(*args, **kwargs)
    return result.reshape(()) if isinstance(result, Tensor) else type(result)([item.reshape(()) for item in result])
