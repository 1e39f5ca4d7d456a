"""The tensors inside one run, handed out one at a time so that they are never all in memory."""

from __future__ import annotations

import abc
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Self

from workbench.graphs.graph import Graph
from workbench.inputs.tensors import Array, Arrays

Role = tuple[str, bool]  # a module's path, and whether the tensor is its output (True) or its input (False)


class Layers(abc.ABC):
    """One run's tensors by name, its outputs included.

    Attributes:
        graph: The graph that they belong to, if there is one.
        simulation: The graph that really runs, if half precision is simulated.
        roles: For a PyTorch run, the modules that took or returned each tensor.
        outputs: The run's outputs, once it has ended.
    """

    graph: Graph | None = None
    simulation: Graph | None = None
    roles: Mapping[str, Sequence[Role]] = {}
    outputs: Arrays | None = None

    @property
    @abc.abstractmethod
    def names(self) -> Sequence[str]:
        """The tensors' names, in the order in which they are computed."""

    @abc.abstractmethod
    def stream(self) -> Iterator[tuple[str, Array]]:
        """Yield each tensor in order, or raise RunError at a node that fails."""

    def in_order(self, names: Sequence[str]) -> Iterator[Array | None]:
        """Yield the named tensors in that order, with None for a missing one, and then finish the run."""
        last_use = {name: index for index, name in enumerate(names)}
        held: dict[str, Array] = {}
        stream = self.stream()
        for index, name in enumerate(names):
            while name not in held and (found := next(stream, None)):
                found_name, array = found
                if found_name in last_use:
                    held[found_name] = array
            if last_use[name] == index:
                yield held.pop(name, None)
            else:
                yield held.get(name)
        for _ in stream:
            pass

    def rerun(self, name: str, given: Arrays) -> Array:
        """Compute one tensor of the graph again, with the given values in place of some earlier tensors."""
        raise NotImplementedError

    def on_the_way_to(self, name: str, given: Arrays, *, rounding: bool = True) -> Arrays:
        """Do the same, and return all tensors that it takes. A simulation's ``rounding`` can be left out."""
        raise NotImplementedError

    def weights(self, sizes: Collection[int]) -> Iterable[Array]:
        """Return the model's weights whose number of elements is in ``sizes``, if the weights are known."""
        return ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None
