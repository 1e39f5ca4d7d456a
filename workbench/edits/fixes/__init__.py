"""The doctor's fixes, one per file. The doctor takes the first that suits a node and works, in this order."""

from workbench.edits.fixes import (
    antialias,
    baked_batch,
    constants,
    dft,
    float64,
    function_body,
    known_branch,
    mixed_floats,
    scatter_sum,
    stale_shapes,
    uint8,
)
from workbench.edits.fixes.dense import rewrite as dense
from workbench.edits.fixes.fix import Fix

FIXES: dict[str, Fix] = {
    "stale_shapes": stale_shapes.FIX,
    "baked_batch": baked_batch.FIX,
    "mixed_floats": mixed_floats.FIX,
    "float64": float64.FIX,
    "uint8": uint8.FIX,
    "known_branch": known_branch.FIX,
    "constants": constants.FIX,
    "dft": dft.FIX,
    "antialias": antialias.FIX,
    "scatter_sum": scatter_sum.FIX,
    "dense": dense.FIX,
    "spelt_out": function_body.FIX,
}
