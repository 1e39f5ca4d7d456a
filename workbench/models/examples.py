"""From whatever the person gave as an example to the arguments of a call."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from workbench.errors import InputError, suggest
from workbench.findings import Finding
from workbench.inputs import array_files, images
from workbench.inputs.parsing import TypedShape, parse_entries, parse_shape
from workbench.models.arrays import to_tensor
from workbench.models.checkpoints.reader import read_checkpoint
from workbench.models.signature import CACHE_PARAMETERS, Arguments, parameters_of
from workbench.models.sources.source import Usage, indices, noise
from workbench.models.trees import TreePath, leaves, map_leaves

_INDEX_NAME = re.compile(r"(^|_)(ids?|idx|tokens?|indices|index|labels?)$")
_CONVERTED = (torch.Tensor, np.ndarray, str, os.PathLike, TypedShape, Image.Image)
_TENSOR_SUFFIXES = (".pt", ".pth", ".safetensors")


class ExampleReader:
    """Turns files, typed shapes and arrays into tensors that suit a module.

    Attributes:
        findings: What had to be assumed.
        doubt: What to add if the model refuses the example.
    """

    def __init__(self, module: torch.nn.Module, function: Callable[..., Any], usage: Usage) -> None:
        self._module, self._function, self._usage = module, function, usage
        self._float = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
        self._second_guess = self._guessed = False
        self.findings: list[Finding] = []
        self.doubt = ""

    def readings(self, example: Any) -> Iterator[Arguments]:
        """Yield the ways to understand an example, the likeliest first. The first that the model accepts counts."""
        if example is None:
            usual = map_leaves(dict(self._usage.example), lambda _, tensor: self._in_model_precision(tensor))
            yield self._bind([], usual)
            return
        args, kwargs = self._split(example)
        given = self._converted(args, kwargs)
        yield self._bind(*given)
        if self._guessed:
            self._second_guess = True
            yield self._bind(*self._converted(args, kwargs))
        first = self._bind(*given)
        rest = {
            key: value for key, value in self._usage.example.items() if key not in first.positional | first.keywords
        }
        if rest:
            yield self._bind(given[0], given[1] | rest)

    def _split(self, example: Any) -> tuple[list[Any], dict[str, Any]]:
        args: list[Any]
        if isinstance(example, str) and not os.path.exists(example):  # noqa: PTH110 (Path raises on a long text)
            args, kwargs = parse_entries(example)
            for entry in args:
                if not (parse_shape(entry) or _is_file(entry)):
                    raise InputError(
                        f"{entry!r} is neither a shape such as 1x3x224x224, nor a file or folder that exists.",
                        code="bad-example",
                    )
        elif isinstance(example, Mapping):
            args, kwargs = [], dict(example)
        elif isinstance(example, tuple | list) and not hasattr(example, "_fields"):
            is_shape = example and all(type(size) is int for size in example)
            args, kwargs = [TypedShape(tuple(example))] if is_shape else list(example), {}
        else:
            args, kwargs = [example], {}
        if len(args) == 1 and isinstance(args[0], str | os.PathLike) and Path(args[0]).suffix.lower() == ".npz":
            arrays = dict(array_files.read_arrays(Path(args[0]).expanduser()))
            args = [arrays.pop(f"arr_{index}") for index in range(len(arrays)) if f"arr_{index}" in arrays]
            kwargs = arrays | kwargs
        return args, self._under_their_parameter(args, kwargs)

    def _under_their_parameter(self, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Check the names. Where none is a parameter and one parameter is needed, they are the keys of its dict."""
        parameters = parameters_of(self._function)
        names = [item.name for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
        unknown = [key for key in kwargs if key not in names]
        if not unknown or not parameters or any(item.kind is item.VAR_KEYWORD for item in parameters):
            return kwargs
        needed = [item.name for item in parameters if item.name in names and item.default is item.empty]
        if len(needed) == 1 and not args and needed[0] not in kwargs and not self._is_tensor_parameter(needed[0]):
            self.doubt = (
                f" It has no argument {unknown[0]!r}, so {needed[0]} got a dict; write {needed[0]}= for a tensor."
            )
            return {needed[0]: {key: kwargs[key] for key in unknown}} | {
                key: kwargs[key] for key in kwargs if key in names
            }
        raise InputError(
            f"The model takes no argument {unknown[0]!r}. {suggest(str(unknown[0]), names)}", code="unknown-name"
        )

    def _is_tensor_parameter(self, name: str) -> bool:
        annotation = next(item.annotation for item in parameters_of(self._function) if item.name == name)
        declared = annotation is torch.Tensor or annotation in ("torch.Tensor", "Tensor")
        return declared or isinstance(self._usage.example.get(name), torch.Tensor)

    def _bind(self, args: list[Any], kwargs: dict[str, Any]) -> Arguments:
        args, kwargs = list(args), dict(kwargs)
        for name in itertools.takewhile(kwargs.__contains__, self._usage.positional[len(args) :]):
            args.append(kwargs.pop(name))
        bound = Arguments.bind(self._function, args, kwargs)
        given = bound.positional | bound.keywords
        settings = {key: value for key, value in self._usage.settings.items() if key not in given}
        if "use_cache" in settings and any(given.get(name) is not None for name in CACHE_PARAMETERS):
            settings["use_cache"] = True
        return Arguments.bind(self._function, args, kwargs | settings)

    def _converted(self, args: list[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        positional = Arguments.bind(self._function, args, {}).positional
        converted = map_leaves(positional | kwargs, self._convert, _CONVERTED)
        return [converted[name] for name in positional], {name: converted[name] for name in kwargs}

    def _convert(self, path: TreePath, value: Any) -> Any:
        usual = dict(leaves(self._usage.example)).get(path)
        if isinstance(value, str) and not _is_file(value):
            value = parse_shape(value) or value
        elif isinstance(value, str | os.PathLike):
            value = self._read(Path(value).expanduser(), str(path[-1]), usual)
        elif isinstance(value, Image.Image):
            value = self._pictures(value, str(path[-1]), usual)
        if isinstance(value, TypedShape):
            return self._fill(value, str(path[-1]), usual)
        if isinstance(value, dict):
            return map_leaves(value, self._convert, _CONVERTED, path)
        if isinstance(value, np.ndarray):
            if value.dtype.kind not in "fiubV":
                raise InputError(
                    f"The example's {path[-1]} holds {value.dtype} values, and a model takes numbers.",
                    code="bad-example",
                )
            return self._in_model_precision(to_tensor(value))
        return value.detach().clone() if isinstance(value, torch.Tensor) else value

    def _in_model_precision(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._float) if tensor.is_floating_point() else tensor

    def _read(self, path: Path, name: str, usual: torch.Tensor | None) -> Any:
        if path.suffix.lower() in array_files.SUFFIXES:
            arrays = array_files.read_arrays(path)
            if isinstance(arrays, dict) and (name in arrays or len(arrays) == 1):
                return arrays.get(name, next(iter(arrays.values())))
            return arrays
        if path.suffix.lower() in _TENSOR_SUFFIXES:
            stored = read_checkpoint(path, trust=False)
            return stored.get(name, stored) if isinstance(stored, dict) else stored
        return self._pictures(path, name, usual)

    def _pictures(self, source: Path | Image.Image, name: str, usual: torch.Tensor | None) -> Any:
        prepare = self._usage.prepare_image
        if prepare is None and usual is not None and usual.ndim >= 3:
            prepare = images.plain(usual.shape[-3], (usual.shape[-2], usual.shape[-1]))
        if prepare is None:
            convolutions = (part for part in self._module.modules() if isinstance(part, torch.nn.Conv2d))
            channels = next((part.in_channels for part in convolutions), None)
            prepare = images.plain(1 if "mask" in name.lower() else channels if channels in (1, 3) else None)
            message = f"The picture for {name} was scaled to 0..1 and not resized: the model doesn't say what it wants."
            self.findings += [] if self._second_guess else [Finding("load", message, code="image-not-prepared")]
        frames = images.read_images(source, prepare) if isinstance(source, Path) else prepare(source)[None]
        self._guessed |= usual is None
        is_clip = usual.ndim == 5 if usual is not None else self._second_guess
        return frames[None] if is_clip else frames

    def _fill(self, shape: TypedShape, name: str, usual: torch.Tensor | None) -> torch.Tensor:
        tables = [part.num_embeddings for part in self._module.modules() if isinstance(part, torch.nn.Embedding)]
        if shape.dtype or usual is not None:
            dtype = getattr(torch, shape.dtype) if shape.dtype else self._in_model_precision(usual).dtype  # type: ignore[arg-type]
        else:
            self._guessed |= bool(tables)
            takes_indices = bool(tables) and bool(_INDEX_NAME.search(name)) != self._second_guess
            dtype = torch.int64 if takes_indices else self._float
        if "mask" in name.lower():
            return (noise(*shape.sizes) > 0 if len(shape.sizes) > 2 else torch.ones(shape.sizes)).to(dtype)
        if dtype.is_floating_point:
            return noise(*shape.sizes).to(dtype)
        limit = int(usual.max()) + 1 if usual is not None else 256 if dtype == torch.uint8 else min(tables, default=2)
        return indices(2 if dtype == torch.bool else limit, *shape.sizes).to(dtype)


def _is_file(text: str) -> bool:
    """Tell a path from a string argument such as ``"bilinear"``."""
    suffixes = (*array_files.SUFFIXES, *images.SUFFIXES, *_TENSOR_SUFFIXES)
    return text.lower().endswith(suffixes) or (bool(text) and os.path.isdir(os.path.expanduser(text)))  # noqa: PTH111, PTH112
