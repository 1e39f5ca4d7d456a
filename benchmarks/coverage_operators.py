"""The operator suite of the coverage benchmark: one sample of each operator in PyTorch's own test database."""

import fnmatch
import functools
import random
import warnings
import zlib
from typing import Any
from unittest import mock

import torch
from coverage_case import Case, NotACaseError
from torch.utils import _pytree as trees

# Patterns for the operators that are left out, by the reason.
LEFT_OUT = {
    "random draws": "rand* normal* uniform cauchy exponential geometric log_normal bernoulli multinomial *dropout* "
    "*.rrelu *.fractional_max_pool*",
    "uninitialized memory": "empty* new_empty* resize_*",
    "losses": "*_loss *cross_entropy* *.kl_div",
    "gradients": "*_backward* *.grad *.grad_oriented *.subgradients_at_zero",
    "sparse and masked": "sparse.* to_sparse masked.*",
    "special functions": "special.* i0 igamma* polygamma* mvlgamma*",
    "matrix decompositions": "*cholesky* lu* linalg.lu* *qr geqrf *svd* pca_lowrank linalg.eig* linalg.ldl_* *pinv* "
    "linalg.householder_product linalg.lstsq linalg.polar linalg.matrix_sqrth linalg.matrix_rank* linalg.cond norm.nuc",
    "for GPUs only": "jiterator_* *.triton_optimized",
}


class Call(torch.nn.Module):
    """Calls one operator. The tensors among its arguments are the inputs, and all else is fixed."""

    def __init__(self, operator: Any, arguments: Any) -> None:
        super().__init__()
        self.operator = operator
        leaves, self.layout = trees.tree_flatten(arguments)
        self.places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        self.fixed = [None if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        # An operator such as arange reads no tensor, so its result is added to an input.
        self.example = tuple(leaves[place].detach().contiguous().clone() for place in self.places) or (torch.ones(1),)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        given = dict(zip(self.places, tensors, strict=False))
        leaves = [given.get(place, leaf) for place, leaf in enumerate(self.fixed)]
        args, kwargs = trees.tree_unflatten(leaves, self.layout)
        results = [item for item in trees.tree_leaves(self.operator(*args, **kwargs)) if isinstance(item, torch.Tensor)]
        results = [torch.view_as_real(item.resolve_conj()) if item.is_complex() else item for item in results]
        return tuple(item if self.places else item + tensors[0] for item in results)


@functools.cache
def operators() -> dict[str, Any]:
    """Return the operators that take float32 and are not left out, by name."""
    from torch.testing._internal.common_methods_invocations import op_db  # takes seconds

    patterns = " ".join(LEFT_OUT.values()).split()
    return {
        info.full_name: info
        for info in op_db
        if torch.float32 in info.supported_dtypes("cpu")
        and not any(fnmatch.fnmatchcase(info.full_name, pattern) for pattern in patterns)
    }


def sample_of(name: str, seed: int) -> Call | None:
    """Pick one of an operator's samples. Return None if none of them is usable."""
    info = operators()[name]
    seed = zlib.crc32(f"{name} {seed}".encode())
    torch.manual_seed(seed)
    with warnings.catch_warnings(action="ignore"):
        samples = list(info.sample_inputs("cpu", torch.float32, set_seed=False))
        random.Random(seed).shuffle(samples)
        calls = (Call(info.op, ((sample.input, *sample.args), sample.kwargs)) for sample in samples)
        return next(filter(_is_usable, calls), None)


def _is_usable(call: Call) -> bool:
    """Return whether a call draws no random numbers, and every tensor in it has elements and a NumPy type."""
    try:
        first, second = (_results(call, seed) for seed in range(2))
        inputs = [item.numpy() for item in call.example]
    except (RuntimeError, TypeError):
        return False
    is_repeatable = all(one.tobytes() == other.tobytes() for one, other in zip(first, second, strict=True))
    return bool(first) and is_repeatable and all(item.size for item in (*inputs, *first))


def _results(call: Call, seed: int) -> list[Any]:
    torch.manual_seed(seed)
    with mock.patch("torch.manual_seed"):  # the database seeds the operators that have dropout
        return [item.numpy() for item in call(*(item.clone() for item in call.example))]


def names() -> list[str]:
    """List the operators."""
    return list(operators())


def make(name: str) -> Case:
    """Make a case of one sample. Its second input is scaled and not shuffled, so that what was sorted stays so."""
    call = sample_of(name, 0)
    if call is None:
        raise NotACaseError("No sample returns tensors that have elements, and the same ones each time.")
    scaled = [item * 0.75 if item.is_floating_point() else item for item in call.example]
    return Case(call, call.example, [scaled])
