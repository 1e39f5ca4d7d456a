"""Linear systems and determinants, by elimination that is unrolled into a few nodes for each row; matrix functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.errors import ExportError
from workbench.exporting.workarounds.translations.scans import cumprod
from workbench.exporting.workarounds.translations.table import translates

_RESULTS: Any = torch.return_types  # its stub lacks those of torch.linalg
_LARGEST_MATRIX = 32
_TAYLOR_TERMS = 10
_MOST_SQUARINGS = 24  # past a norm of 2**24, float32 has no digit left of a matrix exponential


class _Elimination(NamedTuple):
    """A solution, and the pivots that led to it. Their product is the determinant."""

    solution: Tensor
    pivots: Tensor

    @property
    def info(self) -> Tensor:
        """LAPACK's status: the number of the first pivot that is zero, or else 0."""
        size = self.pivots.shape[-1]
        numbers = torch.arange(1, size + 1, device=self.pivots.device)
        return (torch.where(self.pivots == 0, numbers, size + 1).amin(-1) % (size + 1)).int()


def _eliminate(matrix: Tensor, sides: Tensor) -> _Elimination:
    """Gauss-Jordan elimination, with the largest pivot that is left in each column."""
    size = int(matrix.shape[-1])
    if size > _LARGEST_MATRIX:
        message = f"A {size}×{size} matrix is past the limit of {_LARGEST_MATRIX} rows for a translated elimination."
        raise ExportError(message, code="past-limit")
    rows = torch.cat([matrix + torch.zeros_like(sides[..., :1]), sides + torch.zeros_like(matrix[..., :1])], -1)
    numbers = torch.arange(size, device=matrix.device).unsqueeze(-1)
    pivots = []
    for at in range(size):
        best = rows[..., at:, at : at + 1].abs().argmax(-2, keepdim=True) + at
        row = torch.where(numbers == best, rows, 0).sum(-2, keepdim=True)
        rows = torch.where(numbers == best, rows[..., at : at + 1, :], rows)
        pivot = row[..., at : at + 1]
        pivots.append(torch.where(best == at, pivot, -pivot))
        row = row / torch.where(pivot == 0, 1, pivot)
        rows = torch.where(numbers == at, row, rows - rows[..., at : at + 1] * row)
    all_pivots = torch.cat(pivots, -1)
    is_singular = all_pivots.abs().amin(-1, keepdim=True) == 0
    return _Elimination(torch.where(is_singular, math.nan, rows[..., size:]), all_pivots.squeeze(-2))


def _identity_like(matrix: Tensor) -> Tensor:
    numbers = torch.arange(matrix.shape[-1], device=matrix.device)
    return (numbers.unsqueeze(-1) == numbers).to(matrix.dtype).expand_as(matrix)


def is_stack_of_vectors(sides: Tensor, matrix: Tensor) -> bool:
    """Return whether PyTorch reads the right sides of a system as vectors, and not as matrices."""
    return sides.dim() == 1 or (sides.dim() == matrix.dim() - 1 and sides.shape == matrix.shape[:-1])


@translates("solve_ex")
def _solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:  # noqa: N803
    if is_stack_of_vectors(B, A):
        done = _eliminate(A, B.unsqueeze(-1))
        solution = done.solution.squeeze(-1)
    else:
        done = _eliminate(A, B) if left else _eliminate(A.mT, B.mT)
        solution = done.solution if left else done.solution.mT
    # The right sides may have more batch axes than the matrices.
    info = done.info[(0,) * (done.info.dim() - A.dim() + 2)][tuple(slice(size) for size in A.shape[:-2])]
    return _RESULTS.linalg_solve_ex((solution, info))


@translates("solve")
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:  # noqa: N803
    """Solve a linear system."""
    return _solve_ex(A, B, left=left).result


@translates("inv_ex")
def _inv_ex(A: Tensor, *, check_errors: bool = False) -> Any:  # noqa: N803
    done = _eliminate(A, _identity_like(A))
    return _RESULTS.linalg_inv_ex((done.solution, done.info))


@translates("inv", "inverse")
def inverse(input: Tensor) -> Tensor:
    """Invert a matrix."""
    return _eliminate(input, _identity_like(input)).solution


@translates("solve_triangular")
def _solve_triangular(
    input: Tensor,
    B: Tensor,  # noqa: N803
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
) -> Tensor:
    matrix = input.triu() if upper else input.tril()
    if unitriangular:
        matrix = torch.where(_identity_like(matrix) == 1, 1, matrix)
    return _triangular_inverse(matrix) @ B if left else B @ _triangular_inverse(matrix)


def _triangular_inverse(matrix: Tensor) -> Tensor:
    """Invert a triangular matrix by doubling the size of its inverted diagonal blocks: two products each time."""
    size = int(matrix.shape[-1])
    numbers = torch.arange(size, device=matrix.device)
    identity = _identity_like(matrix)
    result = identity / (matrix * identity).sum(-1, keepdim=True)
    for power in range((size - 1).bit_length()):
        blocks, pairs = numbers // 2**power, numbers // 2 ** (power + 1)
        joins_two = (pairs.unsqueeze(-1) == pairs) & (blocks.unsqueeze(-1) != blocks)
        result = result - result @ torch.where(joins_two, matrix, 0) @ result
    return result


@translates("triangular_solve")
def _triangular_solve(
    input: Tensor,
    A: Tensor,  # noqa: N803
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Any:
    solution = _solve_triangular(A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular)
    return torch.return_types.triangular_solve((solution, A + torch.zeros_like(input[..., :1])))


@translates("tensorinv")
def _tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    matrix = input.reshape(math.prod(input.shape[:ind]), -1)
    return inverse(matrix).reshape(*input.shape[ind:], *input.shape[:ind])


@translates("tensorsolve")
def _tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    if dims:
        input = input.movedim(tuple(dims), tuple(range(-len(dims), 0)))
    solution = _eliminate(input.reshape(other.numel(), -1), other.reshape(-1, 1)).solution
    return solution.reshape(input.shape[other.dim() :])


@translates("slogdet")
def _slogdet(input: Tensor) -> Any:
    pivots = _eliminate(input, input[..., :1]).pivots
    return _RESULTS.linalg_slogdet((pivots.sign().prod(-1), pivots.abs().log().sum(-1)))


@translates("matrix_power")
def _matrix_power(input: Tensor, n: int) -> Tensor | None:
    if n > 0:
        return None
    return torch.matrix_power(inverse(input), -n) if n else _identity_like(input).clone()


@translates("matrix_exp")
def _matrix_exp(input: Tensor) -> Tensor:
    """Scale the matrix to a norm of at most 1, sum the Taylor series, and square the result to undo the scaling."""
    norm = input.abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    squarings = norm.clamp(min=1).log2().ceil()
    small = input / 2**squarings
    result = identity = _identity_like(input)
    for term in range(_TAYLOR_TERMS, 0, -1):
        result = identity + small @ result / term
    for done in range(_MOST_SQUARINGS):
        result = torch.where(squarings > done, result @ result, result)
    return torch.where(squarings > _MOST_SQUARINGS, math.nan, result)


@translates("linalg_vander")
def _vander(x: Tensor, *, N: int | None = None) -> Tensor:  # noqa: N803
    column = x.unsqueeze(-1) if x.dim() else x.reshape(1, 1)
    factors = column.expand(*column.shape[:-1], (column.shape[-2] if N is None else N) - 1)
    return cumprod(torch.cat([torch.ones_like(column), factors], -1), -1)


@translates("vander")
def _decreasing_vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:  # noqa: N803
    return _vander(x, N=N) if increasing else _vander(x, N=N).flip(-1)
