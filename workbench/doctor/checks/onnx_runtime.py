"""Running a graph in ONNX Runtime, to find what it refuses and the dynamic axes that work at one size only."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import onnx_ir as ir

from workbench import jobs
from workbench.comparison.compare import baseline_for
from workbench.comparison.exported_graph import export_verdict
from workbench.doctor.blockers import BakedSize, Blocker, baked_size_blocker
from workbench.edits.fixes.baked_batch import batch_input, first_baked
from workbench.errors import InputError, RunError
from workbench.findings import Finding
from workbench.graphs.graph import Graph, ir_of, metadata_of, typical_shapes_of
from workbench.graphs.operators import constant_of, is_custom
from workbench.graphs.provenance import finding_at, source_of
from workbench.graphs.shapes.typical import dynamic_axes
from workbench.graphs.traversal import all_nodes
from workbench.inputs.tensors import Arrays, TensorInfo
from workbench.logs import ignoring, log_ignored
from workbench.runners.runner import Runner, UnsupportedError
from workbench.runners.selection import runner_for
from workbench.sampling import variations
from workbench.sampling.random_inputs import generate_inputs

_SIZES_INPUT = {"Reshape": 1, "Expand": 1, "Resize": 3}  # the input that holds the output's sizes, by operator
# These can fail because of the input values alone, such as an index that is out of range.
_VALUE_SENSITIVE_OPS = ("Gather", "GatherElements", "GatherND", "ScatterND", "If", "Loop", "Range", "TopK")
_BAKED_ADVICE = "Take that size from a tensor's shape in the model, not from len() or int(); or make the axis static."

_Places = Sequence[tuple[str, int]]  # the inputs that have an axis, each with the axis's position


@dataclasses.dataclass(frozen=True)
class RunCheck:
    """The result of `check_run`.

    Attributes:
        blockers: What was found.
        skipped: Why the graph was not run, if the graph is not to blame for that.
        sample: Inputs that the graph runs on, if any were found.
    """

    blockers: list[Blocker]
    skipped: list[str]
    sample: Arrays | None


def check_run(graph: Graph, *, has_plugins: bool) -> RunCheck:
    """Run a graph on generated inputs, at several sizes of its dynamic axes."""
    model = ir_of(graph).model
    custom = [node for node in all_nodes(model) if is_custom(model, node)]
    skipped = []
    if custom and has_plugins:
        skipped.append("ONNX Runtime has no plugins, so the graph was not run.")
    verdict = export_verdict(graph)
    if verdict and verdict.verdict == "match" and not verdict.findings:  # the export ran it at other sizes already
        return RunCheck([], skipped, metadata_of(graph).renamed_batches[0].arrays)
    jobs.report("Running the graph")
    with runner_for(graph) as runner:
        sample, failure = _find_sample(graph, runner)
        if sample is not None:
            return RunCheck(list(_baked_sizes(graph, runner, sample)), skipped, sample)
    blockers = []
    if custom:
        if not has_plugins:
            blockers = [_unknown_operator(node) for node in custom]
    elif failure and _may_be_due_to_inputs(failure):
        skipped.append(f"ONNX Runtime didn't run the graph on made-up inputs. {failure.message}")
    elif failure:
        blockers = [Blocker.of(failure, fix=failure.fix or "Correct or replace that part with an edit.")]
    return RunCheck(blockers, skipped, None)


def baked_sample(graph: Graph, seed: int = 1) -> Arrays | None:
    """Generate inputs at the batch size that a Reshape seems to have baked in, if there is such a Reshape."""
    baked = first_baked(ir_of(graph).model)
    if baked is None:
        return None
    batched = batched_names(graph.inputs)
    shapes = {
        name: (baked.size, *shape[1:]) if name in batched else shape for name, shape in typical_shapes_of(graph).items()
    }
    with ignoring(InputError, outcome="The graph is not run at its baked batch size."):
        return generate_inputs(graph, shapes, seed)
    return None


def batched_names(tensors: Iterable[TensorInfo]) -> set[str]:
    """Return the names of the tensors whose first axis is dynamic."""
    return {tensor.name for tensor in tensors if tensor.shape and not isinstance(tensor.shape[0], int)}


def _find_sample(graph: Graph, runner: Runner) -> tuple[Arrays | None, Finding | None]:
    """Return inputs that the graph runs on, or else the first failure."""
    at_baked_size = baked_sample(graph)
    if at_baked_size is not None:
        with ignoring(RunError, outcome="The graph is run at its usual sizes instead of the baked batch size."):
            if _wrong_shape(graph, at_baked_size, runner.run(at_baked_size)) is None:
                return at_baked_size, None
    baseline = baseline_for(runner, runner)
    if baseline.trials:
        return baseline.trials[0].batch.arrays, None
    return None, next(iter(baseline.findings), None)


def _baked_sizes(graph: Graph, runner: Runner, sample: Arrays) -> Iterator[Blocker]:
    """Yield a blocker for each dynamic axis that fails at every size that is tried, apart from the sample's."""
    axes = dynamic_axes(graph.inputs)
    if any("+" in axis for axis in axes):
        return  # an axis such as past+new can't vary alone
    size_of = {axis: sample[name].shape[position] for axis, [(name, position), *_] in axes.items()}
    for axis, size in size_of.items():
        # Axes of one size may have to vary together, though their names differ.
        together = [place for other, places in axes.items() if size_of[other] == size for place in places]
        tries = [
            _resized(sample, places, other_size)
            for places in dict.fromkeys([tuple(axes[axis]), tuple(together)])
            for other_size in dict.fromkeys([2 * size, size + 1, size // 2 or 3])
        ]
        first = _fault(graph, runner, tries[0])
        if first and all(_fault(graph, runner, inputs) for inputs in tries[1:]):
            yield _baked_size(graph, axis, size, axes[axis], first)


def _baked_size(graph: Graph, axis: str, size: int, places: _Places, fault: Finding) -> Blocker:
    model = ir_of(graph).model
    source, baked = batch_input(model), first_baked(model)
    is_batch = baked is not None and source is not None and (source.name, 0) in places
    node = baked.node if baked and is_batch else ir_of(graph).nodes.get(fault.node or "")
    message = f"The axis {axis} is dynamic, but the graph is right only at {size}: that size is baked in here."
    node = node or _last_with_constant_sizes(model)
    advice = (
        _BAKED_ADVICE if node and source_of(node) else "Export the model with that axis dynamic, or make it static."
    )
    finding = finding_at(node, "graph", message, advice, code="baked-size")
    return baked_size_blocker(dataclasses.replace(finding, details=fault.message), BakedSize(axis, size, is_batch))


def _last_with_constant_sizes(model: ir.Model) -> ir.Node | None:
    for node in reversed(model.graph):
        position = _SIZES_INPUT.get(node.op_type)
        if position is None or position >= len(node.inputs):
            continue
        if constant_of(model, node.inputs[position]) is not None:
            return node
    return None


def _fault(graph: Graph, runner: Runner, inputs: Arrays) -> Finding | None:
    """Run the graph, and return what goes wrong."""
    try:
        outputs = runner.run(inputs)
    except UnsupportedError:
        log_ignored("ONNX Runtime doesn't support these sizes, which doesn't count against the graph.")
        return None
    except RunError as error:
        return error.findings[0]
    return _wrong_shape(graph, inputs, outputs)


def _wrong_shape(graph: Graph, inputs: Arrays, outputs: Arrays) -> Finding | None:
    """Return a finding for the first output whose shape is not the one that the graph declares."""
    size_of = {
        axis: size
        for tensor in graph.inputs
        for axis, size in zip(tensor.shape or (), inputs[tensor.name].shape, strict=False)
        if axis
    }
    for tensor in graph.outputs:
        if tensor.name not in outputs:
            continue
        shape = outputs[tensor.name].shape
        for axis, real in zip(tensor.shape or (), shape, strict=False):
            declared = axis if isinstance(axis, int | None) else size_of.get(axis)
            if declared not in (None, real):
                message = f"{tensor.name} has the shape {list(shape)}, and is declared {tensor}."
                return Finding("run", message, code="stale-shapes")
    return None


def _resized(sample: Arrays, places: _Places, size: int) -> Arrays:
    shapes = {
        name: tuple(size if (name, position) in places else own for position, own in enumerate(array.shape))
        for name, array in sample.items()
    }
    return variations.stretched(sample, shapes)


def _may_be_due_to_inputs(failure: Finding) -> bool:
    """Return whether the graph might run on other inputs than the generated ones."""
    if failure.stage == "input":
        return True
    was_loaded = failure.code not in ("runtime-refused", "missing-kernel")
    return was_loaded and bool(failure.node) and failure.op_type in _VALUE_SENSITIVE_OPS


def _unknown_operator(node: ir.Node) -> Blocker:
    name = "::".join(filter(None, (node.domain, node.op_type)))
    advice = "Replace the node, or give TensorRT a plugin for it."
    return Blocker.of(finding_at(node, "run", f"ONNX Runtime has no operator {name}.", advice, code="unknown-operator"))
