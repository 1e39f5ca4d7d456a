"""`ApplyFix`."""

from __future__ import annotations

from dataclasses import field

from workbench.edits.arguments.types import Names
from workbench.edits.edit import Edit, edit
from workbench.edits.fixes import FIXES
from workbench.edits.opsets import InlineFunctions
from workbench.edits.simplify.cleanup import remove_dead
from workbench.errors import EditError, suggest
from workbench.graphs.draft import Draft, refusal
from workbench.graphs.traversal import all_nodes

_WHOLE_GRAPH = ("stale_shapes", "baked_batch")


@edit
class ApplyFix(Edit):
    """Make one of the doctor's fixes. Local functions are inlined.

    Attributes:
        name: Which, such as ``dft``.
        nodes: Where. By default, at every node that it suits.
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
        """Name the fixes."""
        return list(FIXES)

    def _change(self, draft: Draft) -> None:
        model, fix = draft.model, FIXES[self.name]
        draft.apply(InlineFunctions())
        draft.sort()
        nodes = dict.fromkeys(node for query in self.nodes for node in draft.nodes(query))
        if self.name not in _WHOLE_GRAPH:
            for node in (node for node in nodes if not fix.suits(model, node)):
                raise refusal(node, f"The fix {self.name} doesn't suit {node.name}.", code="fix-not-applicable")
            if not (nodes := nodes or dict.fromkeys(node for node in all_nodes(model) if fix.suits(model, node))):
                raise EditError(f"The fix {self.name} suits no node of this graph.", code="fix-not-applicable")
        fix.change(draft, nodes)
        draft.sort()
        remove_dead(draft)
