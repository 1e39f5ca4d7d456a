"""Symbolic shape inference: types, shapes and shape arithmetic, worked out node by node from the model's inputs.

It relies on nothing else, because stored annotations may be stale, an input's default may be overridden, and two
axes with one name may differ in size. What it infers is therefore safe to fold into the graph.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence

import onnx
import onnx_ir as ir

from workbench.graphs.io.lazy_weights import Weight
from workbench.graphs.io.protos import is_disguised
from workbench.graphs.operators import constant_of, is_custom, opset_of, schema_of
from workbench.graphs.shapes import rules
from workbench.graphs.shapes.dimensions import Size, Sizes
from workbench.graphs.shapes.rules import Guess, TensorFacts
from workbench.graphs.traversal import all_graphs, subgraphs_of, top_graphs
from workbench.logs import log_ignored

_LONGEST_LIST = 64
_UNKNOWN = TensorFacts()

Inferred = list[tuple[ir.DataType | None, Guess]]


class SymbolicShapeInference:
    """Infers types and shapes as nodes are visited. ``inference[value]`` returns what is known about a value."""

    def __init__(self, model: ir.Model, *, trust_names: bool = False) -> None:
        """With ``trust_names``, axes with one name are one size. That is good for annotations, not for folding."""
        self._model = model
        self._trust_names = trust_names
        self._facts: dict[ir.Value, TensorFacts] = {}
        self._symbols = (f"s{number}" for number in itertools.count())
        self._axis_names: dict[str, str] = {}
        self._inferred: dict[Hashable, Inferred] = {}  # layers repeat, and asking ONNX is the slow part
        for value in model.graph.inputs:
            if constant_of(model, value) is None and value.shape is not None and _is_tensor(value):
                self._facts[value] = TensorFacts(value.dtype, tuple(map(self._input_size, value.shape)))

    @classmethod
    def of(
        cls, model: ir.Model, *, trust_names: bool = False, input_shapes: Mapping[str, Sequence[int]] | None = None
    ) -> SymbolicShapeInference:
        """Run the inference over a whole model, which must be sorted. ``input_shapes`` gives some inputs a size."""
        inference = cls(model, trust_names=trust_names)
        for value in model.graph.inputs:
            shape = (input_shapes or {}).get(value.name or "")
            if shape is not None and value.shape is not None:
                inference.assume(value, shape)
        for graph in top_graphs(model):
            inference._visit_all(graph)
        return inference

    def __getitem__(self, value: ir.Value | None) -> TensorFacts:
        if value is None:
            return _UNKNOWN
        if value not in self._facts:
            tensor = constant_of(self._model, value)
            declared = TensorFacts(value.dtype) if _is_tensor(value) else _UNKNOWN
            self._facts[value] = declared if tensor is None else _facts_of(tensor)
        return self._facts[value]

    def visit(self, node: ir.Node) -> None:
        """Infer a node's outputs. The producers of its inputs, and its subgraphs, must have been visited."""
        for value in node.outputs:
            self._facts.pop(value, None)
        if node.domain or node.op_type == "Constant" or any(item.is_ref() for item in node.attributes.values()):
            return
        inputs = [self[value] for value in node.inputs]
        try:
            results = self._branches(node) if subgraphs_of(node) else self._results(node, inputs)
            for value, (dtype, guess) in zip(node.outputs, results, strict=False):
                if dtype is not None:
                    shape = None if guess is None else tuple(self._size(size) for size in guess)
                    content = rules.content_of(node, inputs) if shape is not None and len(shape) < 2 else None
                    self._facts[value] = _with_content(TensorFacts(dtype, shape), content)
        except (IndexError, KeyError, TypeError, ValueError):
            # The node is malformed. Reporting that is the checker's job.
            log_ignored("The node's outputs stay unknown.")

    def forget(self, values: Iterable[ir.Value]) -> None:
        """Drop the shapes of values that an edit has changed."""
        for value in values:
            self._facts[value] = TensorFacts(self[value].dtype)

    def assume(self, value: ir.Value, shape: Guess) -> None:
        """Take a value's shape as given, for the nodes that are visited from now on. None is an unknown size."""
        self._facts[value] = TensorFacts(self[value].dtype, None if shape is None else tuple(map(self._size, shape)))

    def annotate(self, *, refine_outputs: bool = False) -> None:
        """Replace the model's annotations by what is known.

        The model's outputs keep their declared sizes unless those are known to be wrong. Their dynamic axes stay as
        they are too, unless ``refine_outputs`` is set.
        """
        for graph in all_graphs(self._model):
            is_main = graph is self._model.graph
            if not is_main:
                _clear_input_sizes(graph)
            for node in graph:
                if is_custom(self._model, node):
                    continue
                for value in filter(_is_tensor, node.outputs):
                    self._annotate(value, is_main and value.is_graph_output(), refine_outputs)

    def fill_in(self, value: ir.Value) -> None:
        """Add what is known to an annotation that leaves the shape, or some sizes, open."""
        facts, declared = self[value], value.shape
        if facts.shape is not None and (declared is None or len(declared) == len(facts.shape)):
            known = [self._named(size) for size in facts.shape]
            pairs = zip(known if declared is None else declared, known, strict=True)
            value.shape = ir.Shape([new if is_nameless(old) else old for old, new in pairs])

    def _annotate(self, value: ir.Value, is_model_output: bool, refine: bool) -> None:
        facts, declared = self[value], value.shape
        if facts.dtype is not None and facts.dtype != value.dtype:
            value.type = ir.TensorType(facts.dtype)
        sizes = None if facts.shape is None else [self._named(size) for size in facts.shape]
        if is_model_output and declared is not None and (sizes is None or len(sizes) == len(declared)):
            pairs = zip(declared, sizes or [None] * len(declared), strict=True)
            value.shape = ir.Shape([new if _overrules(new, old, refine) else old for old, new in pairs])
        else:
            value.shape = None if sizes is None else ir.Shape(sizes)

    def _named(self, size: Size) -> Size | None:
        if isinstance(size, int):
            return size
        factors = [factor if factor.isdigit() else self._axis_names.get(factor, "") for factor in size.split("*")]
        return "*".join(factors) if all(factors) else None

    def _visit_all(self, graph: ir.Graph) -> None:
        for node in graph:
            for body in subgraphs_of(node):
                self._visit_all(body)
            self.visit(node)

    def _input_size(self, size: int | ir.SymbolicDim) -> Size:
        if isinstance(size, int):
            return self._size(size)
        if self._trust_names:
            for symbol, name in self._axis_names.items():
                if name == size.value:
                    return symbol
        symbol = next(self._symbols)
        self._axis_names[symbol] = size.value or ""
        return symbol

    def _size(self, size: Size | None) -> Size:
        return next(self._symbols) if size is None or (isinstance(size, int) and size < 0) else size

    def _branches(self, node: ir.Node) -> Inferred:
        if node.op_type != "If":
            return []
        first, second = ([self[value] for value in body.outputs] for body in subgraphs_of(node))
        return [(a.dtype, _common(a.shape, b.shape)) for a, b in zip(first, second, strict=True)]

    def _results(self, node: ir.Node, inputs: Sequence[TensorFacts]) -> Inferred:
        constants = [_short(constant_of(self._model, value)) for value in node.inputs]
        data = tuple(None if tensor is None else tensor.tobytes() for tensor in constants)
        given = tuple(value is not None for value in node.inputs)
        key = (node.op_type, attributes_key(node), tuple(inputs), data, given, len(node.outputs))
        if key not in self._inferred:
            self._inferred[key] = _ask_onnx(self._model, node, inputs, constants)
        results = list(self._inferred[key])
        ours = rules.shape_from_content(node, inputs) if results else None
        if ours is not None:
            dtype, theirs = results[0]
            fallback = theirs if theirs is not None and len(theirs) == len(ours) else ours
            results[0] = dtype, [other if size is None else size for size, other in zip(ours, fallback, strict=True)]
        if rules.has_unreliable_rank(node, inputs):
            return [(dtype, None) for dtype, _ in results]
        axis = rules.first_unreliable_axis(node, inputs, constants)
        if axis is not None:
            return [(dtype, _unknown_from(axis, shape)) for dtype, shape in results]
        return results


def _unknown_from(axis: int, shape: Guess) -> Guess:
    if shape is None:
        return None
    return [size if index < axis else None for index, size in enumerate(shape)]


def _clear_input_sizes(subgraph: ir.Graph) -> None:
    """Keep only the inputs' ranks, since a value that a loop carries may change its shape in each iteration."""
    for value in subgraph.inputs:
        if value.shape is not None and not value.is_initializer() and len(value.shape):
            value.shape = ir.Shape([None] * len(value.shape))


def is_nameless(size: Size | ir.SymbolicDim | None) -> bool:
    """Return whether an axis has neither a size nor a name."""
    return size is None or (isinstance(size, ir.SymbolicDim) and size.value is None)


def complete_shapes(model: ir.Model, values: Iterable[ir.Value]) -> None:
    """Work out what ONNX's inference left open about some values of a sorted model. Mutates them."""
    vague = [value for value in values if value.shape is None or any(map(is_nameless, value.shape))]
    if vague:
        inference = SymbolicShapeInference.of(model, trust_names=True)
        for value in filter(_is_tensor, vague):
            inference.fill_in(value)


def _overrules(known: Size | None, declared: int | ir.SymbolicDim, refine: bool) -> bool:
    """Return whether an output's inferred size replaces its declared one."""
    if known is None:
        return False
    if isinstance(declared, int):
        return True
    return refine and (isinstance(known, int) or declared.value is None)


def attributes_key(node: ir.Node) -> Hashable:
    """Return a key that is equal for two nodes only if their attributes are."""
    return tuple(sorted((name, _attribute_key(attribute)) for name, attribute in node.attributes.items()))


def _attribute_key(attribute: ir.Attr) -> Hashable:
    if attribute.is_ref():
        return "@", attribute.ref_attr_name
    if attribute.type == ir.AttributeType.TENSOR:
        tensor = _short(attribute.value)
        if tensor is not None:
            return tensor.dtype, tensor.shape.numpy(), tensor.tobytes()
    # Unlike ==, repr distinguishes -0.0 from 0.0, and makes NaN equal to NaN.
    return repr(attribute.value) if attribute.type.name.startswith(("INT", "FLOAT", "STRING")) else id(attribute.value)


def _ask_onnx(
    model: ir.Model, node: ir.Node, inputs: Sequence[TensorFacts], constants: Sequence[ir.TensorProtocol | None]
) -> Inferred:
    schema = schema_of(node.op_type, "", opset_of(model))
    names = ["" if value is None else f"in{index}" for index, value in enumerate(node.inputs)]
    if schema is None or any(name and facts.dtype is None for name, facts in zip(names, inputs, strict=True)):
        return []
    proto = onnx.NodeProto(op_type=node.op_type, input=names, output=[f"out{i}" for i in range(len(node.outputs))])
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    types, data = {}, {}
    for name, facts, tensor in zip(names, inputs, constants, strict=True):
        if name:
            types[name] = onnx.helper.make_tensor_type_proto(int(facts.dtype or 0), facts.shape)
        if tensor is not None:
            data[name] = ir.serde.serialize_tensor(tensor)
        elif facts.dtype and facts.numbers is not None and facts.static_shape is not None:
            data[name] = onnx.helper.make_tensor(name, facts.dtype, facts.static_shape, facts.numbers)
    imports = [onnx.helper.make_opsetid("", opset_of(model))]
    try:
        results = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError):
        log_ignored("The node's outputs stay unknown.")
        return []
    return [_read(results.get(name, onnx.TypeProto()).tensor_type) for name in proto.output]


def _read(kind: onnx.TypeProto.Tensor) -> tuple[ir.DataType | None, Guess]:
    sizes = [size.dim_value if size.HasField("dim_value") else size.dim_param or None for size in kind.shape.dim]
    return ir.DataType(kind.elem_type) if kind.elem_type else None, sizes if kind.HasField("shape") else None


def _is_tensor(value: ir.Value) -> bool:
    return value.type is None or (isinstance(value.type, ir.TensorType) and not is_disguised(value))


def _short(tensor: ir.TensorProtocol | None) -> ir.TensorProtocol | None:
    """Return a tensor if it is a scalar or a short list of numbers, whose elements may matter for shapes."""
    if tensor is None or isinstance(tensor, Weight) or tensor.dtype == ir.DataType.STRING:
        return None
    return tensor if len(tensor.shape) < 2 and tensor.size <= _LONGEST_LIST else None


def _facts_of(tensor: ir.TensorProtocol) -> TensorFacts:
    is_list = _short(tensor) is not None and tensor.dtype in (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)
    content = tuple(map(int, tensor.numpy().ravel())) if is_list else None
    return TensorFacts(tensor.dtype, tuple(tensor.shape.numpy()), content)


def _with_content(facts: TensorFacts, content: Guess) -> TensorFacts:
    if content is None or len(content) > _LONGEST_LIST:
        return facts
    known = tuple(item for item in content if item is not None)
    is_scalar = not facts.shape
    if len(known) < len(content) or (is_scalar and len(known) != 1):
        return facts
    return TensorFacts(facts.dtype, () if is_scalar else (len(known),), known)


def _common(first: Sizes | None, second: Sizes | None) -> Guess:
    if first is None or second is None or len(first) != len(second):
        return None
    return [a if a == b else None for a, b in zip(first, second, strict=True)]
