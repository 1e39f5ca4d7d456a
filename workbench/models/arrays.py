"""Converting between tensors and NumPy arrays. Both directions copy, so neither side can change the other."""

from __future__ import annotations

import ml_dtypes
import numpy as np
import torch

from workbench.inputs.tensors import Array


def to_array(tensor: torch.Tensor) -> Array:
    """Copy a tensor from any device into an array."""
    tensor = tensor.detach().to("cpu", copy=True)
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return tensor.numpy(force=True)


def to_tensor(array: Array) -> torch.Tensor:
    """Copy an array into a tensor."""
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(np.array(array, order="C").view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))


def dtype_name(dtype: torch.dtype) -> str:
    """Name a type as NumPy does."""
    return str(dtype).removeprefix("torch.")
