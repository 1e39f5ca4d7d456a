"""The config.pbtxt with which Triton Inference Server serves an engine."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence

from workbench.inputs.tensors import TensorInfo

# TensorRT takes float64 as float32.
_TYPES = {"float64": "FP32", "float32": "FP32", "float16": "FP16"}


def triton_config(
    inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], holding_sizes: Collection[str], profiles: int
) -> str:
    """Describe an engine. ``holding_sizes`` names the inputs whose values decide a shape."""
    lines = [
        "# Each request brings its own batch, since not every model's first axis may be joined.",
        'name: "model"',
        'platform: "tensorrt_plan"',
        "max_batch_size: 0",
    ]
    for side, tensors in (("input", inputs), ("output", outputs)):
        for tensor in tensors:
            lines += [f"{side} {{", *_fields(tensor, side == "input" and tensor.name in holding_sizes), "}"]
    if profiles > 1:
        lines.append(f"instance_group {{ kind: KIND_GPU profile: {json.dumps(list(map(str, range(profiles))))} }}")
    return "\n".join([*lines, ""])


def _fields(tensor: TensorInfo, holds_sizes: bool) -> Iterator[str]:
    yield f"  name: {json.dumps(tensor.name, ensure_ascii=False)}"
    yield f"  data_type: TYPE_{_TYPES.get(tensor.dtype, tensor.dtype.upper())}"
    if not tensor.shape:
        yield "  # Triton takes no scalar, so give this tensor an axis in the graph."
    yield f"  dims: {[size if isinstance(size, int) else -1 for size in tensor.shape or (1,)]}"
    if holds_sizes:
        yield "  is_shape_tensor: true"
