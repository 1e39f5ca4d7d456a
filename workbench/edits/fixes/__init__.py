"""The doctor's fixes. The doctor takes the first that suits a node and works, in this order."""

from workbench.edits.fixes import (
    baked_batch,
    constants,
    float64,
    function_body,
    integers,
    known_branch,
    mixed_floats,
    stale_shapes,
)
from workbench.edits.fixes.arithmetic import batch_norm, bits, cumprod, determinant, fourier, operands
from workbench.edits.fixes.dense import rewrite as dense
from workbench.edits.fixes.fix import Fix
from workbench.edits.fixes.indexing import cache_update, scatter, sorting, unique
from workbench.edits.fixes.quantized import operators as quantized
from workbench.edits.fixes.resampling import affine_grid, deform_conv, regions, resize
from workbench.edits.fixes.runtime_ops import operators as runtime_ops
from workbench.edits.fixes.sequences import readers
from workbench.edits.fixes.windows import col2im, dilated_kernel, pooling, unpooling

FIXES: dict[str, Fix] = {
    "stale_shapes": stale_shapes.FIX,
    "baked_batch": baked_batch.FIX,
    "mixed_floats": mixed_floats.FIX,
    "float64": float64.FIX,
    "quantized": quantized.FIX,
    "quantized_weights": quantized.WEIGHTS,
    "runtime_ops": runtime_ops.FIX,
    "bits": bits.FIX,
    "uint8": integers.UINT8,
    "integers": integers.OTHERS,
    "sequences": readers.FIX,
    "known_branch": known_branch.FIX,
    "constants": constants.FIX,
    "dense": dense.FIX,
    "dft": fourier.DFT,
    "stft": fourier.STFT,
    "antialias": resize.ANTIALIAS,
    "resize": resize.RESIZE,
    "affine_grid": affine_grid.FIX,
    "deform_conv": deform_conv.FIX,
    "roi_align": regions.ALIGN,
    "roi_pool": regions.POOL,
    "wider_type": operands.WIDER_TYPE,
    "pooling": pooling.FIX,
    "unpooling": unpooling.FIX,
    "dilated_kernel": dilated_kernel.FIX,
    "col2im": col2im.FIX,
    "scatter_sum": scatter.SUM,
    "scatter_reduce": scatter.REDUCE,
    "cache_update": cache_update.FIX,
    "unique": unique.FIX,
    "sorting": sorting.FIX,
    "integer_product": operands.INTEGER_PRODUCT,
    "vectors": operands.VECTORS,
    "clip": operands.BOUNDS,
    "einsum": operands.EINSUM,
    "determinant": determinant.FIX,
    "cumprod": cumprod.FIX,
    "batch_norm": batch_norm.FIX,
    "spelt_out": function_body.FIX,
}
