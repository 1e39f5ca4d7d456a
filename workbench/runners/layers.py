"""The tensors inside one run, handed out one at a time so that they are never all in memory."""

from __future__ import annotations

import abc
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Self

from workbench.graphs.graph import Graph
from workbench.inputs.tensors import Array, Arrays

Role = tuple[str, bool]  # a module's path, and whether the tensor is its result and not its argument


class Layers(abc.ABC):
    """One run's tensors by name, its outputs included.

    Attributes:
        graph: The graph that they belong to, if one is at hand.
        roles: What each was to PyTorch's modules, if they are from there.
        outputs: The run's outputs, once it has ended.
    """

    graph: Graph | None = None
    roles: Mapping[str, Sequence[Role]] = {}
    outputs: Arrays | None = None

    @property
    @abc.abstractmethod
    def names(self) -> Sequence[str]:
        """The tensors' names, in the order of their making."""

    @abc.abstractmethod
    def stream(self) -> Iterator[tuple[str, Array]]:
        """Yield each tensor in order, or raise RunError at a node that fails."""

    def in_order(self, names: Sequence[str]) -> Iterator[Array | None]:
        """Yield some tensors in another order, and None for one that isn't there. The run is taken to its end."""
        last_use = {name: index for index, name in enumerate(names)}
        held: dict[str, Array] = {}
        stream = self.stream()
        for index, name in enumerate(names):
            while name not in held and (found := next(stream, None)):
                if found[0] in last_use:
                    held[found[0]] = found[1]
            yield held.pop(name, None) if last_use[name] == index else held.get(name)
        for _ in stream:
            pass

    def rerun(self, name: str, given: Arrays) -> Array:
        """Compute one tensor of the graph from other values of those before it."""
        raise NotImplementedError

    def weights(self, sizes: Collection[int]) -> Iterable[Array]:
        """Give the model's weights that have one of some numbers of elements, if they are known."""
        return ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None
