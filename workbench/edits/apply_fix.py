"""The edit that applies one of the doctor's fixes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import field

import onnx_ir as ir

from workbench.edits.arguments.types import Names
from workbench.edits.edit import Edit, edit
from workbench.edits.fixes import FIXES
from workbench.edits.opsets import ConvertOpset, InlineFunctions
from workbench.edits.simplify.cleanup import remove_dead
from workbench.errors import EditError, first_line, suggest
from workbench.graphs.draft import Draft, refusal
from workbench.graphs.operators import opset_of
from workbench.graphs.traversal import all_nodes


@edit
class ApplyFix(Edit):
    """Apply one of the doctor's fixes. Local functions are inlined.

    Attributes:
        name: The name of the fix, such as ``dft``.
        nodes: The nodes to fix. By default, every node that the fix suits.
    """

    name: str
    nodes: Names = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name not in FIXES:
            raise EditError(f"There is no fix {self.name!r}. {suggest(self.name, FIXES)}", code="unknown-name")

    def __str__(self) -> str:
        return FIXES[self.name].title

    @staticmethod
    def choices() -> list[str]:
        """List the names of the fixes."""
        return list(FIXES)

    def _change(self, draft: Draft) -> None:
        fix = FIXES[self.name]
        draft.apply(InlineFunctions())
        if opset_of(draft.model) < fix.opset:
            draft.apply(ConvertOpset(fix.opset))
        draft.sort()
        nodes = dict.fromkeys(node for query in self.nodes for node in draft.nodes(query))
        if not fix.whole_graph:
            nodes = self._suited_nodes(draft.model, nodes)
        try:
            fix.change(draft, nodes)
        except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError, ir.serde.SerdeError) as error:
            message = f"The fix {self.name} fails on this graph: {type(error).__name__}: {first_line(error)}"
            raise EditError(message, code="fix-not-applicable") from error
        draft.sort()
        remove_dead(draft)

    def _suited_nodes(self, model: ir.Model, named: dict[ir.Node, None]) -> dict[ir.Node, None]:
        """Check that the fix suits the named nodes. If none were named, return all that it suits."""
        fix = FIXES[self.name]
        for node in named:
            if not fix.suits(model, node):
                raise refusal(node, f"The fix {self.name} doesn't suit {node.name}.", code="fix-not-applicable")
        nodes = named or dict.fromkeys(node for node in all_nodes(model) if fix.suits(model, node))
        if not nodes:
            raise EditError(f"The fix {self.name} suits no node of this graph.", code="fix-not-applicable")
        return nodes


def cost_of(edits: Iterable[Edit]) -> str | None:
    """Say what the fixes among some edits cost, if anything."""
    costs = (FIXES[edit.name].cost for edit in edits if isinstance(edit, ApplyFix))
    return " ".join(dict.fromkeys(filter(None, costs))) or None
