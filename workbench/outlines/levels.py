"""Arranging what lies directly in one module, so that repeats are shown once and no level is crowded."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from workbench.inputs.tensors import Array
from workbench.outlines.block import Block, Kind, kind_of
from workbench.outlines.flow import Flow
from workbench.outlines.likeness import makeup, rough_keys, stem, which_differ, with_differences
from workbench.outlines.runs import Run, find_runs, narrow_cuts

MOST_CHILDREN = 40
_GROUP_SIZE, _MOST_GROUPS = 25, 20
_SHORTEST_STRETCH, _SHORTEST_PLAIN_RUN = 3, 8


class Arranger:
    """Makes the blocks of one outline, each with a name of its own."""

    def __init__(self, flow: Flow, reserved: Iterable[str]) -> None:
        self._flow = flow
        self._uses = dict.fromkeys(reserved, 1)
        self._carried: dict[str, list[Block]] = {}  # the helpers that go wherever a block goes, by its name

    def leaf(self, node: str) -> Block:
        """Make the block of a single node."""
        op = self._flow.node(node).op
        return Block(self._unique(node), op, op, (node,), (), self._flow, "node")

    def nodes_in(self, blocks: Iterable[Block]) -> tuple[str, ...]:
        """List the nodes of some blocks in the order in which they run."""
        return tuple(sorted((node for block in blocks for node in block.nodes), key=self._flow.positions.__getitem__))

    def in_order(self, blocks: Iterable[Block]) -> list[Block]:
        """Sort blocks by the first node in each that touches the data."""
        flow = self._flow

        def start(block: Block) -> int:
            return flow.positions[next((node for node in block.nodes if node not in flow.helpers), block.nodes[0])]

        return sorted(blocks, key=start)

    def arrange(self, blocks: Sequence[Block]) -> tuple[Block, ...]:
        """Return the children of a module that holds these submodules and nodes."""
        main = self.in_order(block for block in blocks if not self._is_helper(block))
        others = self._hand_out([block for block in blocks if self._is_helper(block)], main)
        return self._level(self._with_runs(main), others)

    def in_batches(self, units: Sequence[Block], label: str, kind: Kind = "group") -> tuple[Block, ...]:
        """Return blocks as they are, or in numbered batches if there are too many."""
        size = 1
        while len(units) > size * MOST_CHILDREN:
            size *= MOST_CHILDREN
        if size == 1:
            return tuple(units)
        batches = []
        for start in range(0, len(units), size):
            batch = units[start : start + size]
            title = f"{label} {start}–{start + len(batch) - 1}"
            repeats = len(batch) if kind == "group" else 1
            children = self.in_batches(batch, title, kind)
            block = self._group(title, children, kind, repeats=repeats, note=which_differ(batch))
            batches.append(block if len(batch) > 1 else batch[0])
        return tuple(batches)

    def _is_helper(self, block: Block) -> bool:
        return kind_of(block) == "node" and block.nodes[0] in self._flow.helpers

    def _hand_out(self, helpers: list[Block], main: Sequence[Block]) -> list[Block]:
        """Let each helper be carried by the first block that needs it. Return those that none here needs."""
        flow = self._flow
        carriers = {node: block.name for block in main for node in block.nodes} if helpers else {}
        left = []
        for helper in reversed(self.in_order(helpers)):
            (name,) = helper.nodes
            readers = (reader for tensor in flow.node(name).outputs for reader in flow.readers.get(tensor, ()))
            carrier = next((carriers[reader] for reader in readers if reader in carriers), None)
            if carrier is None:
                left.append(helper)
            else:
                carriers[name] = carrier
                self._carried.setdefault(carrier, []).append(helper)
        return left

    def _level(self, main: list[Block], others: Sequence[Block] = ()) -> tuple[Block, ...]:
        if len(main) >= MOST_CHILDREN:
            main = self._with_stretches(main)
        if len(main) >= MOST_CHILDREN:
            main = self._in_parts(main)
        helpers = self.in_order([*others, *self._take_carried(main)])
        if len(main) + len(helpers) > MOST_CHILDREN:
            label = "shapes and constants"
            helpers = [self._group(label, self.in_batches(helpers, label, "helpers"), "helpers")]
        return tuple(self.in_order([*main, *helpers]))

    def _take_carried(self, blocks: Iterable[Block]) -> list[Block]:
        return [helper for block in blocks for helper in self._carried.pop(block.name, ())]

    def _with_runs(self, main: list[Block]) -> list[Block]:
        def suits(run: Run) -> bool:
            # A few operators that happen to repeat are easier to read as they are.
            members = main[run.start : run.end]
            is_long = len(main) >= MOST_CHILDREN and len(members) >= _SHORTEST_PLAIN_RUN
            return is_long or any(block.children for block in members)

        if len(main) < 3 or not suits(Run(0, len(main), 1)):
            return main
        makeups = [makeup(block) for block in main]
        exact = [(stem(block), item.structure) for block, item in zip(main, makeups, strict=True)]
        runs = find_runs(rough_keys(main, makeups), exact, functools.cache(lambda: self._widths(main)), suits)
        folded, position = [], 0
        for run in runs:
            folded += [*main[position : run.start], self._run(main[run.start : run.end], run)]
            position = run.end
        return folded + main[position:]

    def _run(self, members: list[Block], run: Run) -> Block:
        stems = list(dict.fromkeys(stem(block) for block in members[: run.period] if kind_of(block) == "module"))
        label = stems[0] if len(stems) == 1 else members[0].label if run.period == 1 else "layer"
        units = members
        if run.period > 1:
            parts = (members[start : start + run.period] for start in range(0, len(members), run.period))
            units = [
                self._group(f"{label} #{number}", self._level(self._with_runs(part)))
                for number, part in enumerate(parts)
            ]
        units = with_differences(units)
        children = self.in_batches(units, label)
        block = self._group(f"{label} × {run.times}", children, repeats=run.times, note=which_differ(units))
        self._carried[block.name] = self._take_carried(units)
        return block

    def _with_stretches(self, main: list[Block]) -> list[Block]:
        """Gather the single nodes between larger blocks, which then stay in sight."""
        gathered = []
        for is_loose, group in itertools.groupby(main, lambda block: kind_of(block) == "node"):
            stretch = list(group)
            is_wanted = is_loose and _SHORTEST_STRETCH <= len(stretch) < len(main)
            gathered += [self._stretch(stretch)] if is_wanted else stretch
        return gathered

    def _in_parts(self, main: list[Block]) -> list[Block]:
        cuts = narrow_cuts(self._widths(main), min(math.ceil(len(main) / _GROUP_SIZE), _MOST_GROUPS))
        return [self._stretch(main[start:end]) for start, end in itertools.pairwise(cuts)]

    def _stretch(self, blocks: list[Block]) -> Block:
        label = f"{blocks[0].label.partition(' … ')[0]} … {blocks[-1].label.rpartition(' … ')[2]}"
        return self._group(label, self._level(blocks))

    def _group(
        self, label: str, children: Sequence[Block], kind: Kind = "group", *, repeats: int = 1, note: str = ""
    ) -> Block:
        nodes = self.nodes_in(children)
        return Block(self._unique(label), label, "", nodes, tuple(children), self._flow, kind, repeats, note)

    def _unique(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted} ({self._uses[wanted]})"
        self._uses[name] = 1
        return name

    def _widths(self, blocks: Sequence[Block]) -> Array:
        """Count the data tensors that are in use both before each block, and from it on."""
        flow = self._flow
        first: dict[str, int] = {}
        last: dict[str, int] = {}
        for position, block in enumerate(blocks):
            for node in map(flow.node, block.nodes):
                for tensor in (*node.inputs, *node.outputs):
                    if tensor not in flow.weights and flow.producers.get(tensor) not in flow.helpers:
                        first.setdefault(tensor, position)
                        last[tensor] = position
        size = len(blocks) + 1
        begun, ended = (np.bincount(np.fromiter(at.values(), int) + 1, minlength=size) for at in (first, last))
        return np.cumsum(begun - ended)[:-1]
