"""Running a graph a few nodes at a time, so that memory follows its largest tensors and not their sum."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from workbench import jobs
from workbench.errors import RunError
from workbench.graphs.graph import ir_of
from workbench.graphs.io.lazy_weights import Weight
from workbench.graphs.io.writer import take_weight
from workbench.graphs.regions import nodes_behind, outer_reads
from workbench.graphs.traversal import proto_tensors
from workbench.inputs.tensors import Array, Arrays, is_number_type
from workbench.logs import log_ignored
from workbench.runners.layers import Layers
from workbench.runners.ort import providers, sessions
from workbench.runners.ort.execution import ROUNDING_MARK, Execution
from workbench.runners.runner import ProviderError, UnsupportedError

# A step aims at this many bytes of outputs and weights. Starting a session costs about as much as computing them.
_STEP_BYTES = 32_000_000
_MOST_NODES = 48


class GraphLayers(Layers):
    """The outputs of a graph's nodes. If, Loop and function calls count as one node each."""

    def __init__(self, execution: Execution, inputs: Arrays) -> None:
        self.graph = execution.graph
        self.simulation = None if execution.executed is execution.graph else execution.executed
        self._execution = execution
        self._inputs = execution.to_feed(inputs)
        self._executed = ir_of(execution.exact)
        skeleton = self._executed.skeleton()
        self._protos = dict(zip(self._executed.model.graph, skeleton.graph.node, strict=True))
        self._initializers = {tensor.name: tensor for tensor in skeleton.graph.initializer}
        self._empty_model = onnx.ModelProto(
            ir_version=max(skeleton.ir_version, 4), opset_import=skeleton.opset_import, functions=skeleton.functions
        )

    @property
    def names(self) -> Sequence[str]:
        nodes = (node for node in ir_of(self._execution.graph).model.graph if node.op_type != "Constant")
        values = (value for node in nodes for value in node.outputs)
        simulated = self._execution.simulated_types  # NumPy has no bf16, but a simulation holds it as fp32
        return [value.name for value in values if value.name and (_is_numpy_tensor(value) or value.name in simulated)]

    def stream(self) -> Iterator[tuple[str, Array]]:
        graph = self._executed.model.graph
        nodes = list(graph)
        shown = set(self.names)
        last_use = {value: index for index, node in enumerate(nodes) for value in outer_reads(node)}
        last_use |= dict.fromkeys(graph.outputs, len(nodes))
        live: dict[str, Any] = dict(self._inputs)
        start = 0
        size = 2
        one_by_one = False
        while start < len(nodes):
            jobs.report("Running layer by layer", start / len(nodes))
            step = nodes[start : _end_of_step(nodes, start, size, last_use)]
            try:
                results = self._run(step, live)
            except RunError as error:
                if one_by_one or isinstance(error, UnsupportedError | ProviderError):
                    raise
                log_ignored("The nodes are run one by one, so that all before the failing node are still compared.")
                one_by_one = True
                size = 1
                continue
            start += len(step)
            if not one_by_one:
                size = _next_step_size(len(step), results)
            live |= results
            for node in step:
                for value in (*outer_reads(node), *node.outputs):
                    if last_use.get(value, -1) < start:
                        live.pop(value.name or "", None)
            for name in list(results):
                result = results.pop(name)
                if isinstance(result, np.ndarray) and name in shown:
                    yield name, result
        self._keep_outputs(live)

    def rerun(self, name: str, given: Arrays) -> Array:
        known = self._known(given)
        result: Array = self._run(nodes_behind(self._executed.values[name], known), known, only=name)[name]
        return result

    def on_the_way_to(self, name: str, given: Arrays, *, rounding: bool = True) -> Arrays:
        known = self._known(given)
        return self._run(nodes_behind(self._executed.values[name], known), known, rounding=rounding)

    def weights(self, sizes: Collection[int]) -> Iterable[Array]:
        stored = ir_of(self._execution.graph).stored_tensors
        return (tensor.numpy() for tensor in stored if math.prod(tensor.shape.numpy()) in sizes)

    def _keep_outputs(self, live: Mapping[str, Any]) -> None:
        # With another provider or the optimizer, the whole graph may give other results than its parts.
        is_same_as_whole = self._execution.provider == providers.CPU and not self._execution.optimize
        names = [value.name or "" for value in self._executed.model.graph.outputs]
        if is_same_as_whole and all(name in live for name in names):
            self.outputs = self._execution.to_outputs({name: live[name] for name in names})

    def _known(self, given: Arrays) -> dict[str, Array]:
        return self._inputs | {name: self._as_substitute(name, array) for name, array in given.items()}

    def _as_substitute(self, name: str, array: Array) -> Array:
        """Convert another run's values to the type that the tensor has here."""
        dtype = self._execution.graph.tensor(name).dtype
        with np.errstate(all="ignore"):
            typed = array.astype(dtype, copy=False) if is_number_type(dtype) else array
        fed = self._execution.to_executed_type(name, typed)
        if fed.dtype != np.float32:
            return fed
        # A simulation keeps the values that would overflow, or the node after an overflow would be blamed too.
        return np.where(np.isinf(fed), array, fed).astype(fed.dtype)

    def _run(
        self, nodes: Sequence[ir.Node], known: Mapping[str, Any], *, only: str | None = None, rounding: bool = True
    ) -> dict[str, Any]:
        """Run some nodes as a model of their own, and return their outputs, or ``only`` one of them."""
        model = onnx.ModelProto()
        model.CopyFrom(self._empty_model)
        model.graph.name = "part"
        model.graph.node.extend(self._protos[node] if rounding else self._without_rounding(node) for node in nodes)
        feed = self._add_inputs(model.graph, nodes, known)
        outputs = [value for node in nodes for value in node.outputs if value.name and _can_leave_step(value)]
        model.graph.output.extend(
            onnx.ValueInfoProto(name=value.name) for value in outputs if only in (None, value.name)
        )
        for tensor in proto_tensors(model):
            weight = take_weight(tensor, self._executed.weights)
            if weight:
                tensor.raw_data = weight.tobytes()
        if not outputs:
            return {}
        session = sessions.start(model.SerializeToString(), self._execution.graph, self._execution.provider)
        return sessions.run(session, feed, self._execution.graph)

    def _without_rounding(self, node: ir.Node) -> onnx.NodeProto:
        proto: onnx.NodeProto = self._protos[node]
        if any(value.meta.get(ROUNDING_MARK) for value in node.outputs):
            return onnx.helper.make_node("Identity", proto.input, proto.output, proto.name)
        return proto

    def _add_inputs(self, graph: onnx.GraphProto, nodes: Sequence[ir.Node], known: Mapping[str, Any]) -> dict[str, Any]:
        """Add to ``graph`` all that the nodes read from outside, and return the values to feed it."""
        inside = set(nodes)
        feed = {}
        for value in dict.fromkeys(value for node in nodes for value in outer_reads(node)):
            name = value.name or ""
            if value.producer() in inside:
                continue
            if name in known:
                feed[name] = known[name]
            elif name not in self._initializers:
                raise RunError(f"The input {name} is missing.", code="bad-inputs")
            elif isinstance(value.const_value, Weight) and _is_numpy_tensor(value):
                feed[name] = value.const_value.numpy()  # as an input it is neither copied nor packed
            else:
                graph.initializer.append(self._initializers[name])
                continue
            graph.input.append(_declared(value, feed[name]))
        return feed


def _is_numpy_tensor(value: ir.Value) -> bool:
    """Return whether a value is a tensor of one of NumPy's own types. One of unknown type counts as such."""
    return value.type is None or (isinstance(value.type, ir.TensorType) and value.type.dtype.numpy().isbuiltin == 1)


def _can_leave_step(value: ir.Value) -> bool:
    """Return whether a value can pass through Python from one step to the next."""
    fits_python = _is_numpy_tensor(value) or not isinstance(value.type, ir.TensorType)
    return fits_python and not value.meta.get(ROUNDING_MARK)


def _next_step_size(size: int, results: Mapping[str, Any]) -> int:
    """Choose how many nodes to run next, from the bytes that the last ``size`` nodes returned."""
    result_bytes = sum(getattr(result, "nbytes", 0) for result in results.values())
    return min(_MOST_NODES, 2 * size, size * _STEP_BYTES // (result_bytes + 1) + 1)


def _end_of_step(nodes: Sequence[ir.Node], start: int, size: int, last_use: Mapping[ir.Value, int]) -> int:
    """Return the index after a step's last node.

    A step has ``size`` nodes, or fewer if their weights are large. It goes on for as long as a later node reads a
    value that can't leave it.
    """
    wanted_end = start + size
    needed_end = start + 1
    weight_bytes = 0
    index = start
    while index < min(max(needed_end, wanted_end), len(nodes)):
        node = nodes[index]
        for value in node.inputs:
            if value and value.const_value is not None:
                weight_bytes += value.const_value.nbytes
        if weight_bytes >= _STEP_BYTES:
            wanted_end = start
        for value in node.outputs:
            if not _can_leave_step(value):
                needed_end = max(needed_end, last_use.get(value, 0) + 1)
        index += 1
    return index


def _declared(value: ir.Value, content: Any) -> onnx.ValueInfoProto:
    """Declare a step's input, with the type of the content that it is fed."""
    if value.type is not None and not isinstance(value.type, ir.TensorType):
        return onnx.ValueInfoProto(name=value.name, type=_type_of(value.type))
    is_sequence = isinstance(content, list)
    dtype = ir.DataType.from_numpy(np.asarray(content[0] if is_sequence and content else content).dtype)
    make = onnx.helper.make_tensor_sequence_value_info if is_sequence else onnx.helper.make_tensor_value_info
    return make(value.name or "", dtype, None)


def _type_of(kind: ir.TypeProtocol) -> onnx.TypeProto:
    proto = onnx.TypeProto()
    ir.serde.serialize_type_into(proto, kind)
    return proto
