"""What ONNX Runtime refuses, and the dynamic axes that take only one size."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from workbench import jobs
from workbench.comparison.compare import baseline_for
from workbench.comparison.exported_graph import export_verdict
from workbench.doctor.blockers import Blocker
from workbench.edits.fixes.baked_batch import batch_input, first_baked
from workbench.errors import InputError, RunError
from workbench.findings import Finding
from workbench.graphs.graph import Graph, ir_of, metadata_of, typical_shapes_of
from workbench.graphs.operators import constant_of, is_custom
from workbench.graphs.provenance import finding_at
from workbench.graphs.shapes.typical import dynamic_axes
from workbench.graphs.traversal import all_nodes
from workbench.inputs.tensors import Arrays
from workbench.runners.runner import Runner, UnsupportedError
from workbench.runners.selection import runner_for
from workbench.sampling import variations
from workbench.sampling.random_inputs import generate_inputs

_SETS_SIZES = {"Reshape": 1, "Expand": 1, "Resize": 3}  # and the input that holds them
_ADVICE = "Take that size from a tensor's shape in the model, not from len() or int(); or fix the axis."


class RunCheck:
    """Runs when it is made.

    Attributes:
        blockers: What it found.
        skipped: Why it could not run the graph, if that is no fault of the graph's.
        sample: Inputs that the graph runs on, if there are any.
    """

    def __init__(self, graph: Graph, *, has_plugins: bool) -> None:
        self._graph = graph
        self.blockers: list[Blocker] = []
        self.skipped: list[str] = []
        self.sample: Arrays | None = None
        if custom := [node for node in all_nodes(ir_of(graph).model) if is_custom(ir_of(graph).model, node)]:
            self.skipped += ["ONNX Runtime has no plugins, so the graph was not run."] * has_plugins
        # An export has been run at other sizes already.
        if (verdict := export_verdict(graph)) and verdict.verdict == "match" and not verdict.findings:
            self.sample = metadata_of(graph).renamed_batches[0].arrays
            return
        jobs.report("Running the graph")
        with runner_for(graph) as runner:
            failure = self._find_sample(runner)
            if self.sample is not None:
                self.blockers += self._baked_sizes(runner, self.sample)
        if custom and self.sample is None and not has_plugins:
            self.blockers += (_unknown_operator(node) for node in custom)
        elif failure and not custom:
            self._blame(failure)

    def _find_sample(self, runner: Runner) -> Finding | None:
        if (at_baked_size := baked_sample(self._graph)) is not None and self._fault(runner, at_baked_size) is None:
            self.sample = at_baked_size
            return None
        baseline = baseline_for(runner, runner)
        self.sample = baseline.trials[0].batch.arrays if baseline.trials else None
        return next(iter(baseline.findings), None) if self.sample is None else None

    def _blame(self, failure: Finding) -> None:
        if failure.stage == "input" or (
            failure.node and "refuses the graph" not in failure.message and _may_be_inputs(failure)
        ):
            self.skipped.append(f"ONNX Runtime didn't run the graph on made-up inputs. {failure.message}")
        else:
            self.blockers.append(Blocker.of(failure, fix=failure.fix or "Mend or replace that part with an edit."))

    def _baked_sizes(self, runner: Runner, sample: Arrays) -> Iterator[Blocker]:
        axes = dynamic_axes(self._graph.inputs)
        if any("+" in axis for axis in axes):
            return  # such an axis can't vary alone
        size_of = {axis: sample[places[0][0]].shape[places[0][1]] for axis, places in axes.items()}
        for axis, size in size_of.items():
            # Axes of one size may have to vary together, though their names differ.
            together = [place for other, places in axes.items() if size_of[other] == size for place in places]
            tries = [
                _resized(sample, places, other)
                for places in dict.fromkeys(map(tuple, (axes[axis], together)))
                for other in dict.fromkeys((2 * size, size + 1, size // 2 or 3))
            ]
            first = self._fault(runner, tries[0])
            if first and all(self._fault(runner, inputs) for inputs in tries[1:]):
                yield self._baked(axis, size, axes[axis], first)

    def _baked(self, axis: str, size: int, places: list[tuple[str, int]], fault: Finding) -> Blocker:
        model = ir_of(self._graph).model
        source, baked = batch_input(model), first_baked(model)
        is_batch = baked is not None and source is not None and (source.name, 0) in places
        node = baked.node if baked and is_batch else ir_of(self._graph).nodes.get(fault.node or "")
        setters = (
            item
            for item in reversed(model.graph)
            if constant_of(model, dict(enumerate(item.inputs)).get(_SETS_SIZES.get(item.op_type, -1))) is not None
        )
        message = f"The axis {axis} is dynamic, but the graph is right only at {size}: that size is baked in here."
        finding = finding_at(node or next(setters, None), "graph", message, _ADVICE, code="baked-size")
        finding = dataclasses.replace(finding, details=fault.message)
        return Blocker.of(finding, _fix_name="baked_batch" if is_batch else None, _only_sizes={axis: size})

    def _fault(self, runner: Runner, inputs: Arrays) -> Finding | None:
        """Run, and hold the outputs' shapes against those that the graph declares."""
        try:
            outputs = runner.run(inputs)
        except UnsupportedError:
            return None if self.sample is not None else Finding("run", "It doesn't run.", code="runtime-refused")
        except RunError as error:
            return error.findings[0]
        named = {
            a: n for item in self._graph.inputs for a, n in zip(item.shape or (), inputs[item.name].shape, strict=False)
        }
        for item in (item for item in self._graph.outputs if item.name in outputs):
            declared = [
                axis if isinstance(axis, int) else named.get(axis) if axis else None for axis in item.shape or ()
            ]
            if any(size not in (None, real) for size, real in zip(declared, outputs[item.name].shape, strict=False)):
                return Finding(
                    "run",
                    f"{item.name} has the shape {list(outputs[item.name].shape)}, and is declared {item}.",
                    code="stale-shapes",
                )
        return None


def baked_sample(graph: Graph, seed: int = 1) -> Arrays | None:
    """Make up inputs at the batch size that a Reshape seems to hold, if one does."""
    if (baked := first_baked(ir_of(graph).model)) is None:
        return None
    shapes = typical_shapes_of(graph)
    dynamic = {item.name for item in graph.inputs if item.shape and not isinstance(item.shape[0], int)}
    try:
        return generate_inputs(graph, {k: (baked.size, *v[1:]) if k in dynamic else v for k, v in shapes.items()}, seed)
    except InputError:
        return None


def _resized(sample: Arrays, places: tuple[tuple[str, int], ...], size: int) -> Arrays:
    shapes: Mapping[str, tuple[int, ...]] = {
        name: tuple(size if (name, at) in places else own for at, own in enumerate(array.shape))
        for name, array in sample.items()
    }
    return variations.stretched(sample, shapes)


def _may_be_inputs(failure: Finding) -> bool:
    """Tell a failure that other values might not have, such as an index out of range."""
    return failure.op_type in ("Gather", "GatherElements", "GatherND", "ScatterND", "If", "Loop", "Range", "TopK")


def _unknown_operator(node: ir.Node) -> Blocker:
    name = "::".join(filter(None, (node.domain, node.op_type)))
    advice = "Replace the node, or give TensorRT a plugin for it."
    return Blocker.of(finding_at(node, "run", f"ONNX Runtime has no operator {name}.", advice, code="missing-kernel"))
