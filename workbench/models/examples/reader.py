"""Turning what the user gave as an example into the arguments of a call."""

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
from workbench.files import as_path
from workbench.findings import Finding
from workbench.inputs import array_files, images
from workbench.inputs.parsing import TypedShape, parse_entries, parse_shape
from workbench.models.arrays import to_tensor
from workbench.models.checkpoints.reader import read_checkpoint
from workbench.models.signature import CACHE_PARAMETERS, Arguments, parameters_of, required_parameters
from workbench.models.sources.source import Usage, indices, noise
from workbench.models.trees import TreePath, leaves, map_leaves

_INDEX_NAME = re.compile(r"(^|_)(ids?|idx|tokens?|indices|index|labels?)$")
_CONVERTED = (torch.Tensor, np.ndarray, str, os.PathLike, TypedShape, Image.Image)
_TENSOR_SUFFIXES = (".pt", ".pth", ".safetensors")


class ExampleReader:
    """Turns files, typed shapes and arrays into tensors that suit a module.

    Attributes:
        findings: What had to be assumed.
        failure_hint: A sentence to add to the error if the model fails on the example.
    """

    def __init__(self, module: torch.nn.Module, function: Callable[..., Any], usage: Usage) -> None:
        self._module = module
        self._function = function
        self._usage = usage
        self._float_type = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
        # Some things have to be guessed: whether a shape is for indices, and whether pictures are a batch or a clip.
        self._has_guessed = False
        self._is_second_guess = False
        self.findings: list[Finding] = []
        self.failure_hint = ""

    def interpretations(self, example: Any) -> Iterator[tuple[Arguments, Usage]]:
        """Yield the ways to understand an example, the likeliest first. Use the first that the model accepts."""
        if example is None:
            yield from self._completed([], {})
            return
        raw_args, raw_kwargs = _split(example)
        raw_kwargs = self._checked_keywords(raw_args, raw_kwargs)
        args, kwargs = self._converted(raw_args, raw_kwargs)
        yield self._bind(args, kwargs), self._usage
        if self._has_guessed:
            self._is_second_guess = True
            yield self._bind(*self._converted(raw_args, raw_kwargs)), self._usage
        yield from self._completed(args, kwargs)

    def _completed(self, args: list[Any], kwargs: dict[str, Any]) -> Iterator[tuple[Arguments, Usage]]:
        """Add the inputs that were not given, from each usual example that has all those that are required."""
        given = Arguments.bind(self._function, args, kwargs).by_name
        for usage in itertools.chain([self._usage], self._usage.alternatives()):
            others = {key: value for key, value in usage.example.items() if key not in given}
            if others and set(required_parameters(self._function)) <= {*given, *others, *usage.settings}:
                others = map_leaves(others, lambda _, tensor: self._in_model_precision(tensor))
                yield self._bind(args, kwargs | others), usage

    def _checked_keywords(self, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Check the keywords against the parameters.

        If the method's only required parameter is not given and may be a dict, unknown keywords become its keys.
        """
        parameters = parameters_of(self._function)
        names = [item.name for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
        unknown = [key for key in kwargs if key not in names]
        takes_any = not parameters or any(item.kind is item.VAR_KEYWORD for item in parameters)
        if not unknown or takes_any:
            return kwargs
        required = required_parameters(self._function)
        lacks_only_argument = len(required) == 1 and not args and required[0] not in kwargs
        if not lacks_only_argument or self._is_tensor_parameter(required[0]):
            advice = suggest(str(unknown[0]), names)
            raise InputError(f"The model takes no argument {unknown[0]!r}. {advice}", code="unknown-name")
        name = required[0]
        self.failure_hint = f"It has no argument {unknown[0]!r}, so {name} got a dict; write {name}= for a tensor."
        known = {key: value for key, value in kwargs.items() if key in names}
        return {name: {key: kwargs[key] for key in unknown}} | known

    def _is_tensor_parameter(self, name: str) -> bool:
        annotation = next(item.annotation for item in parameters_of(self._function) if item.name == name)
        declared = annotation is torch.Tensor or annotation in ("torch.Tensor", "Tensor")
        return declared or isinstance(self._usage.example.get(name), torch.Tensor)

    def _bind(self, args: list[Any], kwargs: dict[str, Any]) -> Arguments:
        """Make the arguments of a call, with the library's usual settings for those that were not given."""
        args, kwargs = list(args), dict(kwargs)
        for name in itertools.takewhile(kwargs.__contains__, self._usage.positional[len(args) :]):
            args.append(kwargs.pop(name))
        given = Arguments.bind(self._function, args, kwargs).by_name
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
            value = self._read(as_path(value), str(path[-1]), usual)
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
        return tensor.to(self._float_type) if tensor.is_floating_point() else tensor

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
        prepare = self._image_preparation(name, usual)
        frames = images.read_images(source, prepare) if isinstance(source, Path) else prepare(source)[None]
        if usual is None:
            self._has_guessed = True
            is_clip = self._is_second_guess
        else:
            is_clip = usual.ndim == 5
        return frames[None] if is_clip else frames

    def _image_preparation(self, name: str, usual: torch.Tensor | None) -> images.Preparation:
        if self._usage.prepare_image is not None:
            return self._usage.prepare_image
        if usual is not None and usual.ndim >= 3:
            return images.plain(usual.shape[-3], (usual.shape[-2], usual.shape[-1]))
        if not self._is_second_guess:
            message = f"The picture for {name} was scaled to 0..1 and not resized: the model doesn't say what it needs."
            self.findings.append(Finding("load", message, code="image-not-prepared"))
        if "mask" in name.lower():
            return images.plain(1)
        convolutions = (part for part in self._module.modules() if isinstance(part, torch.nn.Conv2d))
        channels = next((part.in_channels for part in convolutions), None)
        return images.plain(channels if channels in (1, 3) else None)

    def _fill(self, shape: TypedShape, name: str, usual: torch.Tensor | None) -> torch.Tensor:
        """Make a tensor of a given shape, with values that suit the input."""
        dtype = self._dtype_for(shape, name, usual)
        if usual is not None and (usual.shape, usual.dtype) == (shape.sizes, dtype) and not dtype.is_floating_point:
            return usual.clone()  # its values may have to fit the other inputs, as sizes do
        if "mask" in name.lower():
            mask = noise(*shape.sizes) > 0 if len(shape.sizes) > 2 else torch.ones(shape.sizes)
            return mask.to(dtype)
        if dtype.is_floating_point:
            return noise(*shape.sizes).to(dtype)
        if dtype == torch.bool:
            limit = 2
        elif usual is not None:
            limit = int(usual.max()) + 1
        elif dtype == torch.uint8:
            limit = 256
        else:
            limit = min(self._embedding_sizes(), default=2)
        return indices(limit, *shape.sizes).to(dtype)

    def _dtype_for(self, shape: TypedShape, name: str, usual: torch.Tensor | None) -> torch.dtype:
        if shape.dtype:
            named_type: torch.dtype = getattr(torch, shape.dtype)
            return named_type
        if usual is not None:
            return self._in_model_precision(usual).dtype
        if not self._embedding_sizes():
            return self._float_type
        self._has_guessed = True
        takes_indices = bool(_INDEX_NAME.search(name))
        if self._is_second_guess:
            takes_indices = not takes_indices
        return torch.int64 if takes_indices else self._float_type

    def _embedding_sizes(self) -> list[int]:
        return [part.num_embeddings for part in self._module.modules() if isinstance(part, torch.nn.Embedding)]


def _split(example: Any) -> tuple[list[Any], dict[str, Any]]:
    """Split an example into positional and keyword arguments. A lone .npz file may hold both."""
    args, kwargs = _split_as_given(example)
    if len(args) == 1 and isinstance(args[0], str | os.PathLike) and Path(args[0]).suffix.lower() == ".npz":
        arrays = dict(array_files.read_arrays(as_path(args[0])))
        args = [arrays.pop(f"arr_{index}") for index in range(len(arrays)) if f"arr_{index}" in arrays]
        kwargs = arrays | kwargs
    return args, kwargs


def _split_as_given(example: Any) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(example, str) and not os.path.exists(example):  # noqa: PTH110 (Path raises on a long text)
        args, kwargs = parse_entries(example)
        for entry in args:
            if not (parse_shape(entry) or _is_file(entry)):
                raise InputError(
                    f"{entry!r} is neither a shape such as 1x3x224x224, nor a file or folder that exists.",
                    code="bad-example",
                )
        return args, kwargs
    if isinstance(example, Mapping):
        return [], dict(example)
    if isinstance(example, tuple | list) and not hasattr(example, "_fields"):
        if example and all(type(size) is int for size in example):
            return [TypedShape(tuple(example))], {}
        return list(example), {}
    return [example], {}


def _is_file(text: str) -> bool:
    """Return whether text is a path, and not a string argument such as ``"bilinear"``."""
    suffixes = (*array_files.SUFFIXES, *images.SUFFIXES, *_TENSOR_SUFFIXES)
    return text.lower().endswith(suffixes) or (bool(text) and os.path.isdir(as_path(text)))  # noqa: PTH112
