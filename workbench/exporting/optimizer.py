"""The passes of the exporter's optimizer that don't change any result."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import optimizer, rewriter
from onnxscript.rewriter.rules import common as rules

from workbench.graphs.io.lazy_weights import move_large_weights_to_disk
from workbench.graphs.provenance import inherit_origin
from workbench.graphs.traversal import all_nodes

# Left out: the rules that compare constants with a tolerance, and fusions, which would merge two lines of the
# model into one node.
_EXACT_RULES = (
    rules.cast_constant_of_shape_rule,
    rules.cast_constant_of_shape_without_value_rule,
    rules.collapse_slice_rule,
    rules.collapse_slice2_rule,
    rules.no_op_cast_rule,
    rules.no_op_expand_rule,
    rules.no_op_transpose_rule,
    rules.remove_optional_bias_from_conv_rule,
    rules.remove_optional_bias_from_conv_transpose_rule,
    rules.remove_optional_bias_from_gemm_rule,
    rules.squeeze_reshape_1d_rule,
    rules.transpose_transpose_rule,
    rules.unsqueeze_unsqueeze_rule,
)
# Equal weights, such as those of untrained layers, stay apart: they are separate things to edit.
_SHARED_CONSTANT_ELEMENTS = 6


def tidy(model: ir.Model) -> ir.Model:
    """Fold constants and remove nodes that do nothing. Mutates the model."""
    passes.InlinePass()(model)
    origins = {value.name: node for node in all_nodes(model) for value in node.outputs}
    optimizer.fold_constants(model, onnx_shape_inference=True)
    passes.RemoveUnusedNodesPass()(model)
    rewriter.rewrite(model, _EXACT_RULES)
    ir.passes.Sequential(
        passes.IdentityEliminationPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.LiftSubgraphInitializersToMainGraphPass(),
        passes.DeduplicateInitializersPass(size_limit=_SHARED_CONSTANT_ELEMENTS),
        passes.CommonSubexpressionEliminationPass(),
        passes.RemoveUnusedNodesPass(),
        passes.OutputFixPass(),
        passes.NameFixPass(),
    )(model)
    for node in all_nodes(model):
        node.metadata_props.pop(rewriter.RULE_NAME_TAG, None)
        # A node that a pass made takes the origin of the node whose output it now produces.
        replaced = origins.get(node.outputs[0].name)
        if replaced:
            inherit_origin([node], replaced)
    move_large_weights_to_disk(model)  # folding has made transposed copies
    return model
