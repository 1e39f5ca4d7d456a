"""Edits that run the user's own code. They are checked, undone and replayed like any other."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Annotated, Any

import onnx_ir as ir
from pydantic import PlainValidator

from workbench.display import count
from workbench.edits.arguments.user_code import as_code
from workbench.edits.edit import Edit, edit
from workbench.errors import EditError, WorkbenchError, finding_from
from workbench.graphs.draft import Draft
from workbench.graphs.io.lazy_weights import Weight, replace_tensors
from workbench.graphs.naming import name_nodes
from workbench.graphs.provenance import inherit_origin
from workbench.graphs.traversal import all_graphs, all_nodes, all_values

OwnCode = Annotated[Any, PlainValidator(as_code)]


@edit
class Rewrite(Edit):
    """Apply onnxscript rewrite rules wherever they match.

    Attributes:
        pattern: A rule, a list or a set of rules, or else a pattern function. ``"file.py:name"`` names any of them.
        replacement: The function that goes with a pattern function.
        condition: A function that tells whether a match counts.
    """

    pattern: OwnCode
    _: KW_ONLY
    replacement: OwnCode | None = None
    condition: OwnCode | None = None

    def __str__(self) -> str:
        return f"Rewrite with {self.pattern.name}"

    def _change(self, draft: Draft) -> None:
        from onnxscript.rewriter import RULE_NAME_TAG, RewriteRule, RewriteRuleSet  # slow to import

        rules = self.pattern.target
        with _foreign_change(draft, self.pattern.name):
            if self.replacement:
                rules = RewriteRule(rules, self.replacement.target, self.condition and self.condition.target)
            rules = list(rules) if isinstance(rules, list | tuple | RewriteRuleSet) else [rules]
            if not all(isinstance(rule, RewriteRule) for rule in rules):
                message = f"{self.pattern.name} is not a rewrite rule; a pattern function needs replacement= too."
                raise EditError(message, code="bad-edit-argument")
            matches = RewriteRuleSet(rules).apply_to_model(draft.model)
        if not matches:
            raise EditError(f"{self.pattern.name} matches nowhere in this graph.", code="no-match")
        for node in all_nodes(draft.model):
            node.metadata_props.pop(RULE_NAME_TAG, None)
        draft.remark(f"{self.pattern.name} matched in {count(matches, 'place')}.", code="matches-found")


@edit
class Transform(Edit):
    """Call ``function(model)`` on a private ``onnx_ir.Model``, which it changes in place.

    Attributes:
        function: The function, or ``"file.py:name"``.
    """

    function: OwnCode

    def __str__(self) -> str:
        return f"Transform with {self.function.name}"

    def _change(self, draft: Draft) -> None:
        function = self.function.target
        with _foreign_change(draft, self.function.name):
            result = function(draft.model)
        result = getattr(result, "model", result)  # a pass returns more than the model
        if isinstance(result, ir.Model) and result is not draft.model:
            raise EditError(
                f"{self.function.name} returned another model; it must change the one that it is given.",
                code="bad-edit-argument",
            )


@contextlib.contextmanager
def _foreign_change(draft: Draft, name: str) -> Iterator[None]:
    """Shield earlier graphs from code that writes into tensors, and afterwards restore what edits rely on."""
    model = draft.model
    draft.sort()
    replace_tensors(model, _unshared)
    old_producers = {value.name: node for node in all_nodes(model) for value in node.outputs}
    old_nodes = set(all_nodes(model))
    draft.loose.extend(value for value in all_values(model) if value.uses())
    try:
        yield
    except WorkbenchError:
        raise
    except (Exception, SystemExit) as error:
        raise EditError(finding_from(error, "edit", f"{name} fails", code="user-code-failed")) from error
    _check_all_defined(model, name)
    draft.sort()
    new_nodes = [node for node in all_nodes(model) if node not in old_nodes]
    for node in reversed(new_nodes):
        replaced = (old_producers.get(value.name) for value in node.outputs)
        for parent in filter(None, (*replaced, *node.successors(), *node.predecessors())):
            inherit_origin([node], parent)
        model.opset_imports.setdefault(node.domain, 1)
    draft.start_over()
    _make_names_unique(draft)


def _check_all_defined(model: ir.Model, code_name: str) -> None:
    defined = set(all_values(model))
    read = [value for node in all_nodes(model) for value in node.inputs if value is not None]
    returned = [value for graph in all_graphs(model) for value in graph.outputs]
    for value in (*read, *returned):
        if value.name and value not in defined:
            message = f"{code_name} left {value.name} in use, although nothing defines it any more."
            raise EditError(message, code="invalid-graph")


def _make_names_unique(draft: Draft) -> None:
    seen = set()
    for value in dict.fromkeys(all_values(draft.model)):
        if value.name in seen:
            value.name = draft.tensor_names.like(value.name or "")
        seen.add(value.name)
    name_nodes(draft.model)


def _unshared(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if isinstance(tensor, Weight) or tensor.dtype == ir.DataType.STRING:
        return tensor  # a Weight's arrays are read-only
    return ir.Tensor(tensor.numpy().copy(), tensor.dtype, name=tensor.name)
