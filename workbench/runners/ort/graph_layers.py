"""Running a graph a few nodes at a time, so that memory follows its largest tensors and not their sum."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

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
from workbench.runners.layers import Layers
from workbench.runners.ort import sessions
from workbench.runners.runner import ProviderError, UnsupportedError

if TYPE_CHECKING:
    from workbench.runners.ort.onnx_runtime import OnnxRuntime

# A step aims at this many bytes of results and weights. Starting a session costs about as much as computing them.
_STEP_BYTES, _MOST_NODES = 32_000_000, 48


class GraphLayers(Layers):
    """The results of a graph's nodes. If, Loop and function calls count as one node each."""

    def __init__(self, runner: OnnxRuntime, inputs: Arrays) -> None:
        self.graph, self._runner, self._inputs = runner._graph, runner, runner._as_feed(inputs)
        self._executed = executed = runner._executed
        skeleton = ir_of(executed).skeleton()
        self._protos = dict(zip(ir_of(executed).model.graph, skeleton.graph.node, strict=True))
        self._initializers = {tensor.name: tensor for tensor in skeleton.graph.initializer}
        self._head = onnx.ModelProto(
            ir_version=max(skeleton.ir_version, 4), opset_import=skeleton.opset_import, functions=skeleton.functions
        )

    @property
    def names(self) -> Sequence[str]:
        nodes = (node for node in ir_of(self._runner._graph).model.graph if node.op_type != "Constant")
        return [value.name for node in nodes for value in node.outputs if value.name and _is_plain(value)]

    def stream(self) -> Iterator[tuple[str, Array]]:
        graph, shown = ir_of(self._executed).model.graph, set(self.names)
        nodes, live = list(graph), dict[str, Any](self._inputs)
        last_use = {value: index for index, node in enumerate(nodes) for value in outer_reads(node)}
        last_use |= dict.fromkeys(graph.outputs, len(nodes))
        start, size, one_by_one = 0, 2, False
        while start < len(nodes):
            jobs.report("Running layer by layer", start / len(nodes))
            part = nodes[start : _end_of_step(nodes, start, size, last_use)]
            try:
                results = self._run(part, live)
            except RunError as error:
                if one_by_one or isinstance(error, UnsupportedError | ProviderError):
                    raise
                size, one_by_one = 1, True  # so that all before the failing node is still handed out
                continue
            start += len(part)
            spent = sum(getattr(result, "nbytes", 0) for result in results.values())
            size = 1 if one_by_one else min(_MOST_NODES, 2 * len(part), len(part) * _STEP_BYTES // (spent + 1) + 1)
            live |= results
            for value in (value for node in part for value in (*outer_reads(node), *node.outputs)):
                if last_use.get(value, -1) < start:
                    live.pop(value.name or "", None)
            for name in list(results):
                if isinstance(result := results.pop(name), np.ndarray) and name in shown:
                    yield name, result
        # Another provider or the optimizer may compute a whole graph otherwise than its parts.
        is_same_as_whole = self._runner._provider == sessions.CPU and not self._runner._optimize
        outputs = [value.name or "" for value in graph.outputs]
        if is_same_as_whole and all(name in live for name in outputs):
            self.outputs = self._runner._as_outputs({name: live[name] for name in outputs})

    def rerun(self, name: str, given: Arrays) -> Array:
        known = self._inputs | {key: self._stand_in(key, array) for key, array in given.items()}
        result: Array = self._run(nodes_behind(ir_of(self._executed).values[name], known), known)[name]
        return result

    def _stand_in(self, name: str, array: Array) -> Array:
        """A simulation keeps what would overflow, or the node after an overflow would get the blame too."""
        fed = self._runner._as_fed(name, self.as_own(name, array))
        return np.where(np.isinf(fed), array, fed).astype(fed.dtype) if fed.dtype == np.float32 else fed

    def as_own(self, name: str, array: Array) -> Array:
        """Give another run's values the type that a tensor has here."""
        dtype = self._runner._graph.tensor(name).dtype
        with np.errstate(all="ignore"):
            return array.astype(dtype, copy=False) if is_number_type(dtype) else array

    def weights(self, sizes: Collection[int]) -> Iterable[Array]:
        stored = ir_of(self._runner._graph).stored_tensors
        return (tensor.numpy() for tensor in stored if math.prod(tensor.shape.numpy()) in sizes)

    def _run(self, nodes: Sequence[ir.Node], known: Mapping[str, Any]) -> dict[str, Any]:
        model, inside, feed = onnx.ModelProto(), set(nodes), {}
        model.CopyFrom(self._head)
        graph = model.graph
        graph.name = "part"
        graph.node.extend(self._protos[node] for node in nodes)
        for value in dict.fromkeys(value for node in nodes for value in outer_reads(node)):
            name = value.name or ""
            if value.producer() in inside:
                continue
            if name in known:
                feed[name] = known[name]
            elif name not in self._initializers:
                raise RunError(f"The input {name} is missing.", code="bad-inputs")
            elif isinstance(value.const_value, Weight) and _is_plain(value):
                feed[name] = value.const_value.numpy()  # as an input it is neither copied nor packed
            else:
                graph.initializer.append(self._initializers[name])
                continue
            graph.input.append(_declared(value, feed[name]))
        results = [value for node in nodes for value in node.outputs if value.name and _crosses(value)]
        graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in results)
        for tensor in proto_tensors(model):
            if weight := take_weight(tensor, ir_of(self._executed).weights):
                tensor.raw_data = weight.tobytes()
        if not results:
            return {}
        session = sessions.start(model.SerializeToString(), self._runner._graph, self._runner._provider)
        return sessions.run(session, feed, self._runner._graph)


def _is_plain(value: ir.Value) -> bool:
    """Tell a tensor of one of NumPy's own types."""
    return value.type is None or (isinstance(value.type, ir.TensorType) and value.type.dtype.numpy().isbuiltin == 1)


def _crosses(value: ir.Value) -> bool:
    """Tell whether a value can pass from one step to the next, by way of Python."""
    return (_is_plain(value) or not isinstance(value.type, ir.TensorType)) and not value.meta.get("rounds")


def _end_of_step(nodes: Sequence[ir.Node], start: int, size: int, last_use: Mapping[ir.Value, int]) -> int:
    """Go on past ``size`` nodes until only values that NumPy can hold cross the cut."""
    index, end, weights = start, start + 1, 0
    while index < min(max(end, start + size * (weights < _STEP_BYTES)), len(nodes)):
        node = nodes[index]
        weights += sum(value.const_value.nbytes for value in node.inputs if value and value.const_value is not None)
        end = max([end, *(last_use.get(value, 0) + 1 for value in node.outputs if not _crosses(value))])
        index += 1
    return index


def _declared(value: ir.Value, content: Any) -> onnx.ValueInfoProto:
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
