"""An ONNX model as a `Flow`."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence

import onnx_ir as ir

from workbench.graphs.dependence import draws_random_numbers
from workbench.graphs.frozen_model import FrozenModel
from workbench.graphs.nodes import describe_value
from workbench.graphs.operators import stored_tensor
from workbench.graphs.outlining.flops import count_flops
from workbench.graphs.provenance import module_of, module_types, stack_of
from workbench.graphs.traversal import all_values, named_bodies, subgraphs_of
from workbench.inputs.tensors import TensorInfo
from workbench.outlines.flow import MOST_SCOPES, Flow, FlowNode, Role, Scopes, scopes_of

_MOVES = "Identity Transpose Reshape Cast CastLike Squeeze Unsqueeze Slice Split Concat Expand Tile DequantizeLinear"
_ROLES: dict[str, Role] = {"Shape": "measure", "Size": "measure", **dict.fromkeys(_MOVES.split(), "move")}
_NO_PARAMETERS = (ir.DataType.INT64, ir.DataType.BOOL, ir.DataType.STRING)
_SETTINGS = {ir.AttributeType[name] for name in ("INT", "INTS", "FLOAT", "STRING")}
_LONGEST_INDEX_LIST = 8
_LARGEST_COPIED_WEIGHT = 8192  # onnxscript's limit for folding


def onnx_flow(frozen: FrozenModel, name: str, input_shapes: Mapping[str, Sequence[int]]) -> Flow:
    """Describe a model. ``input_shapes`` has a shape for each input, at which the FLOPs are counted."""
    model = frozen.model
    values = {value.name or "": value for value in all_values(model)}
    stored = {name: tensor for name, value in values.items() if (tensor := stored_tensor(value)) is not None}
    tensors = {name: describe_value(value) for name, value in values.items()}
    flops = count_flops(model, input_shapes)
    nodes = list(_Reader(model).all_nodes())
    uncounted = _copies(nodes, stored) | {name for name in stored if _is_statistic(values[name])}
    return Flow(
        name=name,
        nodes=nodes,
        tensors=tensors,
        weights={name: 0 if name in uncounted else _parameters(tensor) for name, tensor in stored.items()},
        inputs=tuple(input_shapes),
        outputs=tuple(value.name or "" for value in model.graph.outputs),
        types=module_types(model),
        flops=flops,
        stack_of=lambda node: stack_of(frozen.node(node)),
        remark=_remark([tensors[name] for name in input_shapes], input_shapes, flops),
    )


def _remark(inputs: Sequence[TensorInfo], shapes: Mapping[str, Sequence[int]], flops: Mapping[str, int | None]) -> str:
    sentences = []
    dynamic = [item for item in inputs if item.shape != tuple(shapes[item.name])]
    if dynamic and flops:
        sizes = (f"{item.name} {'×'.join(map(str, shapes[item.name]))}" for item in dynamic[:4])
        sentences.append(f"FLOPs are for {', '.join(sizes)}{' and so on' if len(dynamic) > 4 else ''}.")
    unknown = sum(number is None for number in flops.values())
    if unknown:
        sentences.append(f"FLOPs leave out {unknown:,} of {len(flops):,} products, whose sizes only a run would show.")
    return " ".join(sentences)


def _copies(nodes: Sequence[FlowNode], stored: Mapping[str, ir.TensorProtocol]) -> set[str]:
    """Find the copies of a small weight that the exporter makes for each further call of a linear layer."""
    groups: dict[Hashable, dict[str, None]] = {}
    for node in nodes:
        weight = node.inputs[-1] if node.op == "MatMul" and node.scopes and node.inputs else ""
        if weight in stored and stored[weight].size <= _LARGEST_COPIED_WEIGHT:
            groups.setdefault(node.scopes, {})[weight] = None
    copies = set()
    for names in (names for names in groups.values() if len(names) > 1):
        first_with: dict[bytes, str] = {}
        copies |= {name for name in names if first_with.setdefault(stored[name].tobytes(), name) != name}
    return copies


def _is_statistic(value: ir.Value) -> bool:
    """Return whether a weight is a running mean or variance, which PyTorch doesn't count as a parameter either."""
    return any(node.op_type == "BatchNormalization" and index > 2 for node, index in value.uses())


def _parameters(tensor: ir.TensorProtocol) -> int:
    is_index_list = tensor.dtype == ir.DataType.INT32 and tensor.size <= _LONGEST_INDEX_LIST
    return 0 if tensor.dtype in _NO_PARAMETERS or is_index_list or not len(tensor.shape) else tensor.size


class _Reader:
    """Lists a model's nodes. An If or a Loop is a block of its bodies and itself, and it is wired to their ends."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._body_names = {body: name for name, body in named_bodies(model)}
        self._scopes_of = functools.cache(scopes_of)

    def all_nodes(self) -> Iterator[FlowNode]:
        yield from self._nodes(self._model.graph, None, ())
        for function in self._model.functions.values():
            yield from self._nodes(function.graph, (self._body_names[function.graph],), ())

    def _nodes(self, graph: ir.Graph, around: Scopes | None, owner: Scopes) -> Iterator[FlowNode]:
        """``around`` ends with the body's block, and ``owner`` is the module of the node that has the body."""
        for node in graph:
            module = module_of(node)
            if module is None:
                module = _module_in_name(node.name or "")
            scopes = own = None if module is None else self._scopes_of(module)
            if around is not None:
                inner = (own or ())[len(owner) :] if (own or ())[: len(owner)] == owner else ()
                scopes = (*around, *(f"{around[-1]}/{scope}" for scope in inner))[:MOST_SCOPES]
            bodies = subgraphs_of(node)
            if bodies:
                scopes = (*(scopes or ()), node.name or "")
                for body in bodies:
                    yield from self._nodes(body, (*scopes, self._body_names[body]), own or ())
            made = (*node.outputs, *(value for body in bodies for value in body.inputs if not value.is_initializer()))
            read = (*node.inputs, *(value for body in bodies for value in body.outputs))
            yield FlowNode(
                name=node.name or "",
                op=node.op_type,
                scopes=scopes,
                inputs=tuple(value.name for value in read if value is not None and value.name),
                outputs=tuple(value.name for value in made if value.name),
                role="random" if draws_random_numbers(self._model, node) else _ROLES.get(node.op_type, "compute"),
                settings=_settings(node),
            )


def _settings(node: ir.Node) -> str:
    """Write a node's plain attributes, and the scalars that it reads."""
    plain = (item for item in node.attributes.values() if item.type in _SETTINGS and not item.is_ref())
    stored = (stored_tensor(value) for value in node.inputs if value is not None)
    scalars = (item for item in stored if item is not None and not len(item.shape) and item.dtype.is_floating_point())
    attributes = sorted(f"{item.name}={_short(item.value)}" for item in plain)
    return " ".join([*attributes, *(_short(float(item.numpy())) for item in scalars)])


def _short(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(list(value) if isinstance(value, tuple) else value)[:40]


def _module_in_name(name: str) -> str | None:
    """Read the module from a name such as ``/dec/ups.0/Conv``. The legacy exporter repeats a Sequential's name."""
    *folders, _ = re.split(r"/+", name.partition(";")[0], maxsplit=MOST_SCOPES)
    if not folders:
        return None
    pairs = zip(["", *folders], folders, strict=False)
    return ".".join(folder.removeprefix(f"{outer}.") for outer, folder in pairs if folder)
