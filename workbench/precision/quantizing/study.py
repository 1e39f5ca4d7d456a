"""A graph with its calibration, on which the accuracy of any choice of layers can be measured."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from workbench import jobs
from workbench.comparison.accuracy.goal import FAILED, Figures, Goal
from workbench.comparison.verdicts import Trial
from workbench.edits.quantization.calibration import Calibration, hash_of
from workbench.edits.quantization.layers import Layer, find_layers, skip_beside
from workbench.edits.quantization.quantize import prepare
from workbench.errors import InputError, RunError
from workbench.graphs.dependence import random_outputs
from workbench.graphs.draft import Change, Draft
from workbench.graphs.graph import Graph, ir_of
from workbench.inputs.batches import Batch, distinct
from workbench.inputs.tensors import Arrays
from workbench.logs import log_ignored
from workbench.number_formats import HALF_FORMATS, QuantizedFormat
from workbench.precision.quantizing import scales
from workbench.precision.quantizing.activations import Place, Watcher
from workbench.precision.quantizing.spool import Spool
from workbench.precision.quantizing.switchboard import Switchboard
from workbench.runners.runner import Runner, UnsupportedError, tables_of
from workbench.runners.selection import runner_for

Run = Callable[[Arrays], Arrays]

_BATCHES_FOR_LATER_EDITS = 4


@dataclass(frozen=True)
class _Prepare(Change):
    form: QuantizedFormat

    def _change(self, draft: Draft) -> None:
        prepare(draft, self.form)


class Study:
    """The measurements of one graph on its inputs.

    Attributes:
        source: The original graph.
        graph: The same with the opset that the format needs.
        form: The format.
        goal: The accuracy that was asked for.
        layers: All layers with weights, by name.
        fixed: The reason for each that can't be quantized.
        trials: The distinct batches, each with the original's outputs.
        seen: How many of those, from the first, the scales are measured on. The others are held back.
        multiply_adds: Those of each layer of the main graph, in one of those batches on average.
        noise: For each layer that can be quantized, a guess at the relative squared error of its own output.
        calibration: The scales.
        random: The outputs that depend on random numbers.
    """

    def __init__(self, source: Graph, form: QuantizedFormat, goal: Goal) -> None:
        if not ir_of(source).float_types.isdisjoint(HALF_FORMATS):
            message = "This graph has half precision. Quantize the one in fp32, and give the result to find_precision."
            raise InputError(message, code="edit-not-applicable")
        self.source, self.graph, self.form, self.goal = source, source.apply(_Prepare(form)), form, goal
        self.layers, self.fixed = find_layers(ir_of(self.graph).model, form)
        if not self.layers:
            raise InputError(f"{source.name} has no convolution or matrix product with weights.", code="no-match")
        self.random = frozenset(random_outputs(ir_of(self.graph).model))
        self.trials = Spool()
        self.seen = 0
        self.multiply_adds: dict[str, float] = {}
        self.noise: dict[str, float] = {}
        self.calibration = Calibration((), {}, "")
        self._tables = tables_of(runner_for(source))
        self._figures: dict[tuple[frozenset[str], int], Figures] = {}

    @property
    def free(self) -> list[str]:
        """The layers that can be quantized, in the graph's order."""
        return [name for name in self.layers if name not in self.fixed]

    def share_of(self, names: Iterable[str]) -> float:
        """Return some layers' share of the multiply-adds with weights."""
        return sum(self.multiply_adds.get(name, 0) for name in names) / (sum(self.multiply_adds.values()) or 1)

    def calibrate(self, batches: Iterable[Batch]) -> None:
        """Run the original on each batch, and measure the scales on all but the last quarter."""
        for batch in distinct(batches):
            jobs.report(f"Reading {batch.label}")
            self.trials.append(Trial(batch, {}))
        self.seen = max(len(self.trials) - math.ceil(len(self.trials) / 4), 1)
        readers, skips = self._readers(), self._skips()
        channels = {
            place: layers[0].groups * layers[0].shape[1 - layers[0].output_axis] for place, layers in readers.items()
        }
        channels |= {place: self.layers[name].shape[0] for name, place in skips.items()}
        main = ir_of(self.graph).model.graph
        watcher = Watcher(channels, [layer for layer in self.layers.values() if layer.node.graph is main])
        with runner_for(self.graph.apply(watcher)) as runner:
            for index in range(len(self.trials)):
                self._run_original(runner, index, watcher)
        self.multiply_adds = {name: number / self.seen for name, number in watcher.multiply_adds.items()}
        self._choose_scales(watcher, readers, skips)

    def figures(self, quantized: Collection[str], indices: Iterable[int], run: Run) -> list[Figures]:
        """Measure some batches with some layers quantized. ``run`` is called only for those that are not known."""
        key, measured = frozenset(quantized), []
        for index in indices:
            if (key, index) not in self._figures:
                self._figures[key, index] = self._measure(self.trials[index], run)
            measured.append(self._figures[key, index])
        return measured

    @property
    def curve(self) -> list[tuple[float, float]]:
        """The share and the loss of each choice that was measured on all batches."""
        keys, indices = {key for key, _ in self._figures}, range(len(self.trials))
        whole = (key for key in keys if all((key, index) in self._figures for index in indices))
        return sorted((self.share_of(key), self.goal.loss([self._figures[key, at] for at in indices])) for key in whole)

    @property
    def probes(self) -> list[str]:
        """The tensors that show a layer's effect: the outputs, or where those jump, what the last layers give."""
        floats = [item.name for item in self.graph.outputs if "float" in item.dtype and item.name not in self.random]
        if floats and not self._tables:
            return floats
        model = ir_of(self.graph).model
        nodes = {layer.node for layer in self.layers.values() if layer.node.graph is model.graph}
        feeding: set[object] = set()
        for node in reversed(model.graph):
            if node in nodes or node in feeding:
                feeding.update(node.predecessors())
        return [node.outputs[0].name or "" for node in model.graph if node in nodes and node not in feeding]

    @contextlib.contextmanager
    def switchable(self) -> Iterator[Callable[[Collection[str]], Run]]:
        """Give a function that returns, for some layers, how to run the graph with those quantized."""
        board = Switchboard(self.form, self.calibration, self.probes)
        with runner_for(self.graph.apply(board)) as runner:
            yield lambda quantized: lambda inputs: runner.run({**inputs, **board.feed(quantized)})

    def _measure(self, trial: Trial, run: Run) -> Figures:
        jobs.stop_if_cancelled()
        try:
            actual = run(trial.batch.arrays)
        except UnsupportedError:
            raise
        except RunError as error:
            if error.findings[0].code == "out-of-memory":
                raise
            log_ignored("The quantized graph fails to run, so this choice of layers counts as infinitely wrong.")
            return FAILED
        own = {name: actual[name] for name in trial.expected if name in actual}
        return self.goal.figures(trial.batch, trial.expected, own, self._tables, self.random | trial.batch.ignored)

    def _readers(self) -> dict[Place, list[Layer]]:
        readers = defaultdict(list)
        for layer in map(self.layers.__getitem__, self.free):
            readers[layer.source.name or "", layer.channel_axis].append(layer)
        return readers

    def _skips(self) -> dict[str, Place]:
        found = {name: skip_beside(ir_of(self.graph).model, self.layers[name]) for name in self.free}
        return {name: (getattr(skip[0].inputs[skip[1]], "name", ""), 1) for name, skip in found.items() if skip}

    def _run_original(self, runner: Runner, index: int, watcher: Watcher) -> None:
        batch = self.trials[index].batch
        jobs.report(f"Calibrating on {batch.label}", index / len(self.trials))
        results = runner.run(batch.arrays)
        if index < self.seen:
            watcher.add(results)
        added = watcher.outputs
        expected = {name: array for name, array in results.items() if name not in added}
        self.trials[index] = Trial(batch, expected)
        if index == 0:  # a metric that doesn't fit shows before the slow work
            self.goal.figures(batch, expected, expected, self._tables)

    def _choose_scales(
        self, watcher: Watcher, readers: Mapping[Place, Sequence[Layer]], skips: Mapping[str, Place]
    ) -> None:
        sites = {}
        for number, (place, layers) in enumerate(readers.items()):
            jobs.report("Choosing scales", number / len(readers))
            names = [layer.name for layer in layers]
            if watcher.activations[place].is_finite:
                sites[place], noise = scales.site_for(
                    watcher.activations[place], layers, self.form, is_residual=place in skips.values()
                )
                self.noise |= dict.fromkeys(names, noise / len(names))
            else:
                self.fixed |= dict.fromkeys(names, "Its input is empty, infinite or NaN on these batches.")
        # With the scale that a layer has for it too, the tensor is needed only in its quantized form.
        shared = {place: site.scale for place, site in sites.items() if site.is_plain}
        skip_scales = {
            name: shared.get(place) or scales.plain_scale(watcher.activations[place], self.form)
            for name, place in skips.items()
            if name not in self.fixed and watcher.activations[place].is_finite
        }
        last = [self.trials[index].batch for index in range(len(self.trials))[-_BATCHES_FOR_LATER_EDITS:]]
        weights = hash_of(self.layers[name] for name in self.free)
        self.calibration = Calibration(list(sites.values()), skip_scales, weights, last)
