"""The module and source line of a node.

They are kept under the metadata keys of PyTorch's exporter, so files that others exported have them too.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence

import onnx
import onnx_ir as ir

from workbench.finding_codes import Code
from workbench.findings import Finding
from workbench.graphs.traversal import all_nodes, proto_parts
from workbench.logs import log_ignored
from workbench.source_lines import SourceLine, best_line, format_stack, parse_stack, parse_traced_stack, without_folders

STACK_KEY = "pkg.torch.onnx.stack_trace"
SCOPES_KEY = "pkg.torch.onnx.name_scopes"
_CLASSES_KEY = "pkg.torch.onnx.class_hierarchy"
_QUOTED = re.compile(r"'([^'\\]*)'")


def module_of(node: ir.Node) -> str | None:
    """Return the path of the module that made a node: empty for the model itself, None if unknown."""
    scopes = node.metadata_props.get(SCOPES_KEY)
    if not scopes:
        return None
    try:
        # The last scope is the node's own name.
        module = ["", *ast.literal_eval(scopes)][-2]
    except (IndexError, ValueError, SyntaxError, TypeError):
        log_ignored("The node's module is treated as unknown.")
        return None
    return module if isinstance(module, str) else None


def set_module_types(model: ir.Model, types: Mapping[str, str]) -> None:
    """Record the class of each module once, in the form that PyTorch's exporter repeats for each node."""
    model.graph.metadata_props[SCOPES_KEY] = repr([*types, ""])
    model.graph.metadata_props[_CLASSES_KEY] = repr([*types.values(), ""])


def module_types(model: ir.Model) -> dict[str, str]:
    """Return the name of each module's class, as far as the exporter recorded it."""
    types: dict[str, str] = {}
    for metadata in (model.graph.metadata_props, *(node.metadata_props for node in all_nodes(model))):
        scopes, classes = (_QUOTED.findall(metadata.get(key, "")) for key in (SCOPES_KEY, _CLASSES_KEY))
        if len(scopes) == len(classes):
            types.update(zip(scopes[:-1], classes, strict=False))
    return {module: path.rpartition(".")[2] for module, path in types.items()}


def stack_of(node: ir.Node) -> tuple[SourceLine, ...]:
    """Return the lines that led to a node, outermost first."""
    return parse_stack(node.metadata_props.get(STACK_KEY, "")) or parse_traced_stack(node.doc_string or "")


def source_of(node: ir.Node) -> SourceLine | None:
    """Return the line of the model's code that made a node."""
    stack = stack_of(node)
    if not stack:
        return None
    return best_line(stack) or stack[-1]


def finding_at(node: ir.Node | None, stage: str, message: str, fix: str | None = None, *, code: Code) -> Finding:
    """Make a finding about a node, with the node's module and source line."""
    if node is None:
        return Finding(stage, message, fix=fix, code=code)
    return Finding(stage, message, node.name, module_of(node), source_of(node), fix, op_type=node.op_type, code=code)


def set_origin(node: ir.Node, module: str | None, stack: Sequence[SourceLine]) -> None:
    """Record where a node came from. Of the lines that led to its own, only the place is kept."""
    if module is not None:
        node.metadata_props[SCOPES_KEY] = repr(["", module, node.op_type] if module else ["", node.op_type])
    if stack:
        callers = (SourceLine(frame.file, frame.line, frame.function) for frame in stack[:-1])
        node.metadata_props[STACK_KEY] = format_stack([*callers, stack[-1]])


def inherit_origin(nodes: Sequence[ir.Node], parent: ir.Node) -> None:
    """Copy ``parent``'s module and source line to those of the nodes that have none."""
    for node in nodes:
        for key in (SCOPES_KEY, STACK_KEY):
            if parent.metadata_props.get(key) and not node.metadata_props.get(key):
                node.metadata_props[key] = parent.metadata_props[key]


def spread_origins(model: ir.Model) -> None:
    """Copy a neighbour's module and source line to each node that has none. Mutates the model."""
    nodes = list(all_nodes(model))
    for order, neighbours in ((reversed(nodes), ir.Node.successors), (iter(nodes), ir.Node.predecessors)):
        for node in order:
            if STACK_KEY in node.metadata_props:
                continue
            for neighbour in neighbours(node):
                inherit_origin([node], neighbour)


def drop_folders(model: onnx.ModelProto) -> None:
    """Cut each recorded path down to its file name. Mutates the model."""
    for part in proto_parts(model):
        for node in part.node:
            for entry in node.metadata_props:
                if entry.key == STACK_KEY:
                    entry.value = without_folders(entry.value)
            # The legacy exporter leaves its stacks here when it is verbose.
            traced = parse_traced_stack(node.doc_string)
            if traced:
                node.ClearField("doc_string")
                node.metadata_props.add(key=STACK_KEY, value=without_folders(format_stack(traced)))
