"""Replaces an If whose condition depends only on known sizes by the branch that always runs."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from workbench.edits.builder.node_builder import NeedsFixedSizesError
from workbench.edits.fixes.fix import Fix, is_op
from workbench.edits.simplify.cleanup import clean
from workbench.graphs.draft import Draft


def _change(draft: Draft, nodes: Collection[ir.Node]) -> None:
    clean(draft, merge=False, bypass=False)
    for node in nodes:
        if node.graph is not None:
            raise NeedsFixedSizesError.at(node)


FIX = Fix("Take the branch that always runs", is_op("If"), _change)
