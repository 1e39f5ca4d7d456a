"""Calling a PyTorch module with named tensors. This is how the rest of the library runs a `Model`."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from workbench.errors import InputError
from workbench.findings import Finding, mention
from workbench.inputs.images import Preparation
from workbench.inputs.picture_settings import PictureSettings
from workbench.inputs.processor import Processor
from workbench.inputs.tensors import TensorInfo
from workbench.logs import ignoring
from workbench.models.arrays import dtype_name
from workbench.models.signature import Arguments, Tensors, name_outputs, owner_of, parameters_of
from workbench.models.state_guard import guarded_state, model_lock

Wrapper = Callable[[], contextlib.AbstractContextManager[Any]]


@dataclass(frozen=True, eq=False)
class Caller:
    """A module, with everything that is needed to call it.

    Attributes:
        name: What the model is called in messages.
        module: The module.
        method: The method or the submodule to call, as a dotted path.
        example: The example arguments, or None if there are none yet.
        why_no_example: Which inputs could not be made, if that is known.
        has_own_example: Whether the user gave its tensors, and not just shapes or nothing.
        wanted_outputs: The names of the outputs to keep, or None for all.
        known_outputs: The outputs for the example. Empty until the module has run.
        keeps_state: Whether a second call, with the same inputs and random numbers, fails or gives other results.
        free_axes: The axes that ``dynamic=True`` makes dynamic, by input.
        wrappers: Context managers that are entered around each call, such as an export's workarounds.
        files: The files that the module and its weights were read from, and what each is to the model.
        prepare_image: How the model's library prepares a picture.
        picture: What that does, as numbers.
    """

    name: str
    module: torch.nn.Module
    method: str = "forward"
    example: Arguments | None = None
    why_no_example: Finding | None = None
    has_own_example: bool = False
    wanted_outputs: tuple[str, ...] | None = None
    known_outputs: tuple[TensorInfo, ...] = ()
    keeps_state: bool = False
    free_axes: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    wrappers: tuple[Wrapper, ...] = ()
    files: Mapping[Path, str] = field(default_factory=dict)
    prepare_image: Preparation | None = None
    picture: PictureSettings | None = None

    @property
    def processor(self) -> Processor | None:
        """What the model's library makes its inputs with, if it has one."""
        sources = (getattr(part, "name_or_path", "") for part in self.module.modules())
        source = next((name for name in sources if name and isinstance(name, str)), "")
        return Processor(source, self.prepare_image) if source or self.prepare_image else None

    @property
    def function(self) -> Callable[..., Any]:
        """The method whose parameters the arguments are for."""
        function: Callable[..., Any] = getattr(*owner_of(self.module, self.method))
        return function

    @property
    def arguments(self) -> Arguments:
        """The example arguments. Raises InputError if there are none."""
        if self.example is None:
            if self.why_no_example:
                raise InputError(self.why_no_example)
            names = [parameter.name for parameter in parameters_of(self.function)] or ["x"]
            shape = mention("example", f"{names[0]}=1x3x224x224")
            raise InputError(
                f"{self.name} needs example inputs for {self.method}({', '.join(names)}). "
                f"Load it with a shape such as {shape}. In Python, the example can also be a tuple of tensors.",
                code="needs-example",
            )
        return self.example

    @property
    def device(self) -> torch.device:
        """The device of the module's weights, or else that of the example."""
        given = self.example.tensors.values() if self.example else ()
        with model_lock:  # while another thread traces the module, its weights are stand-ins on the meta device
            tensors = itertools.chain(self.module.parameters(), self.module.buffers(), given)
            return next((tensor.device for tensor in tensors), torch.device("cpu"))

    @property
    def has_script(self) -> bool:
        """Whether any part of the module is TorchScript."""
        return any(isinstance(part, torch.jit.ScriptModule) for part in self.module.modules())

    def fresh_tensors(self) -> Tensors:
        """Copy the example's tensors to the module's device. They are copies, as a model may write into its inputs."""
        return {name: tensor.detach().to(self.device, copy=True) for name, tensor in self.arguments.tensors.items()}

    def call(self, tensors: Tensors) -> Tensors:
        """Run the module inside its wrappers, and name its outputs. Use this inside `guarded_state`."""
        with self.wrapped():
            result = self.call_bare(tensors)
        return name_outputs(result, tensors.keys(), self.wanted_outputs)

    @contextlib.contextmanager
    def wrapped(self) -> Iterator[None]:
        """Enter the wrappers."""
        with contextlib.ExitStack() as stack:
            for wrapper in self.wrappers:
                stack.enter_context(wrapper())
            yield

    def call_bare(self, tensors: Tensors) -> Any:
        """Run the module without wrappers, and return its result as it is. Use this inside `guarded_state`."""
        return self.bound(tensors)()

    def bound(self, tensors: Tensors) -> Callable[[], Any]:
        """Return the call that `call_bare` makes, with its arguments in place."""
        owner, name = owner_of(self.module, self.method)
        return self.arguments.bound(owner if name == "forward" else getattr(owner, name), tensors)

    def find_outputs(self) -> tuple[TensorInfo, ...]:
        """Run the module on the example, and describe its outputs."""
        with guarded_state(self.module):
            return describe(self.call(self.fresh_tensors()))

    def tried(self) -> Caller:
        """Run the module twice on the example, and return a caller with ``known_outputs`` and ``keeps_state`` set."""
        outcome = "The second call of the model failed, so it is taken to keep state."
        with guarded_state(self.module):
            first = self._call_repeatably()
            outputs, keeps_state = describe(first), True
            with ignoring(Exception, outcome=outcome):
                before = [tensor.double().clone() for tensor in first.values()]
                keeps_state = not _are_close(before, [tensor.double() for tensor in self._call_repeatably().values()])
        return dataclasses.replace(self, known_outputs=outputs, keeps_state=keeps_state)

    def _call_repeatably(self) -> Tensors:
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            return self.call(self.fresh_tensors())


def _are_close(first: list[torch.Tensor], second: list[torch.Tensor]) -> bool:
    if [tensor.shape for tensor in first] != [tensor.shape for tensor in second]:
        return False
    return all(a.allclose(b, rtol=1e-2, atol=1e-4, equal_nan=True) for a, b in zip(first, second, strict=True))


def describe(tensors: Tensors) -> tuple[TensorInfo, ...]:
    """Return the name, type and shape of each tensor."""
    return tuple(TensorInfo(name, dtype_name(tensor.dtype), tuple(tensor.shape)) for name, tensor in tensors.items())
