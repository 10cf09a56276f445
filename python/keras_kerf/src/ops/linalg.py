"""Linear algebra. NumPy does the factorizations that Kerf lacks, outside compiled steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.utils.module_utils import scipy
from kerf import Error

from ..operands import (
    Axes,
    Operand,
    as_float,
    cast,
    convert_to_tensor,
    keras_op,
    keras_op_list,
    numbers_for,
    promoted_tensors,
    sizes,
)
from ..tensor import Tensor
from . import numpy as knp
from .gradients import jvp as jvp
from .numpy.elementwise import of_float

det = of_float("Det")
inv = of_float("Inv")


def cholesky(a: Operand, upper: bool = False) -> Tensor:
    factor = keras_op("Cholesky", as_float(a), upper=upper)
    if (values := factor.known()) is not None and np.isnan(values).any():
        raise Error("Cholesky decomposition failed. The input must be positive definite.")
    return factor


def cholesky_inverse(a: Operand, upper: bool = False) -> Tensor:
    lower = knp.swapaxes(a, -1, -2) if upper else as_float(a)
    identity = knp.broadcast_to(knp.eye(lower.shape[-1], dtype=lower.dtype), lower.shape)
    inverse = solve_triangular(lower, identity, lower=True)
    return knp.swapaxes(inverse, -1, -2) @ inverse


def qr(x: Operand, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    if mode not in ("reduced", "complete"):
        raise Error(
            "`mode` argument value not supported. Expected one of {'reduced', 'complete'}. "
            f"Received: mode={mode}"
        )
    q, r = keras_op_list("Qr", as_float(x), mode=mode)
    return q, r


def _solve(name: str, a: Operand, b: Operand, **settings: Any) -> Tensor:
    matrix, sides = promoted_tensors(a, b, to_float=True)
    if sides.ndim == matrix.ndim - 1:
        return keras_op(name, matrix, sides[..., None], **settings)[..., 0]
    return keras_op(name, matrix, sides, **settings)


def solve(a: Operand, b: Operand) -> Tensor:
    return _solve("Solve", a, b)


def solve_triangular(a: Operand, b: Operand, lower: bool = False) -> Tensor:
    return _solve("SolveTriangular", a, b, lower=lower)


def matrix_power(a: Operand, n: int) -> Tensor:
    base = inv(a) if n < 0 else convert_to_tensor(a)
    if n == 0:
        return knp.broadcast_to(knp.eye(base.shape[-1], dtype=base.dtype), base.shape)
    if abs(n) == 1:
        return base
    even = matrix_power(base @ base, abs(n) // 2)
    return even @ base if n % 2 else even


def norm(x: Operand, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    tensor = as_float(x)
    axes = tuple(range(tensor.ndim)) if axis is None else sizes(axis)
    if len(axes) == 1 and isinstance(ord, str):
        raise Error(f"Invalid `ord` argument for vector norm: {ord!r}. Give a number.")
    if ord is None or len(axes) == 1 or (ord == "fro" and len(axes) == 2):
        return keras_op("Norm", tensor, ord=ord, axis=axes, keepdims=keepdims)
    if len(axes) != 2 or ord not in ("nuc", 1, -1, 2, -2, np.inf, -np.inf):
        raise Error(f"Invalid `ord` argument for matrix norm: {ord!r}, over the axes {axes}.")
    matrices = knp.moveaxis(tensor, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        lengths = svd(matrices, compute_uv=False)
    else:
        lengths = knp.sum(abs(matrices), -2 if ord in (1, -1) else -1)
    result = (knp.sum if ord == "nuc" else knp.max if ord > 0 else knp.min)(lengths, -1)
    return knp.expand_dims(result, axes) if keepdims else result


def _by_numpy(name: str, function: Callable[..., Any], *operands: Operand) -> Any:
    matrices = promoted_tensors(*operands, to_float=True)
    wide = "float64" if matrices[0].dtype_name == "float64" else "float32"
    results = function(*(numbers_for(name, x).astype(wide) for x in matrices))
    return tree.map_structure(
        lambda y: cast(y, "int32" if np.asarray(y).dtype.kind == "i" else matrices[0].dtype),
        tuple(results) if isinstance(results, tuple) else results,
    )


def eig(x: Operand) -> Any:
    """Complex eigenvalues are refused, as all complex tensors are."""
    return _by_numpy("eig", lambda a: tuple(map(np.real_if_close, np.linalg.eig(a))), x)


def eigh(x: Operand) -> Any:
    return _by_numpy("eigh", lambda a: np.linalg.eigh((a + np.swapaxes(a, -1, -2)) / 2), x)


def svd(x: Operand, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return _by_numpy(
        "svd", partial(np.linalg.svd, full_matrices=full_matrices, compute_uv=compute_uv), x
    )


def lu_factor(x: Operand) -> Any:
    each = np.vectorize(scipy.linalg.lu_factor, signature="(m,n)->(m,n),(k)")
    return _by_numpy("lu_factor", each, x)


def lstsq(a: Operand, b: Operand, rcond: float | None = None) -> Any:
    return _by_numpy("lstsq", lambda m, sides: np.linalg.lstsq(m, sides, rcond)[0], a, b)


def _check_matrix(x: Operand) -> None:
    if knp.ndim(x) < 2:
        raise Error(f"Expected input to have rank >= 2, but it has {knp.ndim(x)}.")


def matrix_rank(x: Operand, tol: float | None = None) -> Any:
    _check_matrix(x)
    return _by_numpy("matrix_rank", lambda a: np.linalg.matrix_rank(a, tol), x)


def pinv(x: Operand, rcond: float | None = None) -> Any:
    _check_matrix(x)

    def invert(a: np.ndarray) -> np.ndarray:
        noise = 10 * max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)
        return np.linalg.pinv(a, noise if rcond is None else rcond)

    return _by_numpy("pinv", invert, x)
