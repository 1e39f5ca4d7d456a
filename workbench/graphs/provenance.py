"""The module and source line of a node.

They are kept under the metadata keys of PyTorch's exporter, so files that others exported have them too.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from workbench.finding_codes import Code
from workbench.findings import Finding
from workbench.graphs.traversal import all_nodes, proto_parts
from workbench.logs import log_ignored
from workbench.source_lines import SourceLine, best_line, format_stack, parse_stack, parse_traced_stack, without_folders

STACK_KEY = "pkg.torch.onnx.stack_trace"
SCOPES_KEY = "pkg.torch.onnx.name_scopes"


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


def source_of(node: ir.Node) -> SourceLine | None:
    """Return the line of the model's code that made a node."""
    stack = parse_stack(node.metadata_props.get(STACK_KEY, "")) or parse_traced_stack(node.doc_string or "")
    if not stack:
        return None
    return best_line(stack) or stack[-1]


def finding_at(node: ir.Node | None, stage: str, message: str, fix: str | None = None, *, code: Code) -> Finding:
    """Make a finding about a node, with the node's module and source line."""
    if node is None:
        return Finding(stage, message, fix=fix, code=code)
    return Finding(stage, message, node.name, module_of(node), source_of(node), fix, op_type=node.op_type, code=code)


def set_origin(node: ir.Node, module: str | None, source: SourceLine | None) -> None:
    """Record where a node came from."""
    if module is not None:
        node.metadata_props[SCOPES_KEY] = repr(["", module, node.op_type] if module else ["", node.op_type])
    if source:
        node.metadata_props[STACK_KEY] = format_stack([source])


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
