"""An If on a size that is known always takes one branch."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from workbench.edits.fixes.fix import Fix, NeedsFixedSizesError, is_op
from workbench.edits.simplify.cleanup import clean
from workbench.graphs.draft import Draft


def _change(draft: Draft, nodes: Collection[ir.Node]) -> None:
    clean(draft, merge=False, bypass=False)
    for node in nodes:
        if node.graph is not None:
            raise NeedsFixedSizesError.at(node)


FIX = Fix("Take the branch that always runs", is_op("If"), _change)
