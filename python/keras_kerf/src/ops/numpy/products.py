"""Contractions, and other products."""

from typing import Any

from kerf import Error

from ... import dtypes
from ...operands import (
    Operand,
    as_float,
    cast,
    convert_to_tensor,
    keras_op,
    keras_op_list,
    promoted_tensors,
)
from ...tensor import Tensor
from ..gradients import custom_gradient, stop_gradient
from . import reductions
from .elementwise import log, sign
from .movement import diagonal, moveaxis, pad, stack, swapaxes


def _product(name: str, *operands: Operand, widens: bool = False, **settings: Any) -> Tensor:
    factors = [convert_to_tensor(x) for x in operands]
    dtype = dtypes.result_type(*(x.dtype_name for x in factors))
    if widens and all(x.dtype_name == "int8" for x in factors):  # As quantized layers need.
        dtype = "int32"
    return cast(keras_op(name, *(cast(x, dtype) for x in factors), **settings), dtype)


def matmul(x1: Operand, x2: Operand) -> Tensor:
    return _product("Matmul", x1, x2, widens=True)


def einsum(subscripts: str, *operands: Operand, optimize: Any = None) -> Tensor:
    """`optimize` changes no result, and the compiler chooses the order."""
    return _product("Einsum", *operands, widens=True, subscripts=subscripts)


def tensordot(x1: Operand, x2: Operand, axes: Any = 2) -> Tensor:
    return _product("Tensordot", x1, x2, axes=axes)


def dot(x1: Operand, x2: Operand) -> Tensor:
    return _product("Dot", x1, x2)


def inner(x1: Operand, x2: Operand) -> Tensor:
    a, b = promoted_tensors(x1, x2)
    return _product("Inner" if a.ndim and b.ndim else "Multiply", a, b)


def outer(x1: Operand, x2: Operand) -> Tensor:
    return _product("Outer", x1, x2)


def vdot(x1: Operand, x2: Operand) -> Tensor:
    return _product("Vdot", x1, x2)


def kron(x1: Operand, x2: Operand) -> Tensor:
    a, b = promoted_tensors(x1, x2)
    rank = max(a.ndim, b.ndim)
    outers, inners = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = a.reshape([n for size in outers for n in (size, 1)])
    b = b.reshape([n for size in inners for n in (1, size)])
    return (a * b).reshape([m * n for m, n in zip(outers, inners)])


def cross(
    x1: Operand,
    x2: Operand,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promoted_tensors(x1, x2)
    a, b = moveaxis(a, axisa, 0), moveaxis(b, axisb, 0)
    if not {len(a), len(b)} <= {2, 3}:
        raise Error(f"cross takes 2 or 3-dimensional vectors, but got {len(a)} and {len(b)}.")
    if len(a) == len(b) == 2:
        return a[0] * b[1] - a[1] * b[0]
    a, b = (pad(x, [(0, 3 - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in (a, b))
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axisc)


def slogdet(x: Operand) -> tuple[Tensor, Tensor]:
    """From the diagonal of a QR factorization, since the determinant itself may overflow."""
    matrix = as_float(x)
    q, r = keras_op_list("Qr", stop_gradient(matrix))
    pivots = diagonal(r, 0, -2, -1)

    def log_size(a: Tensor) -> tuple[Tensor, Any]:
        def backward(upstream: Tensor) -> Tensor:
            return upstream[..., None, None] * swapaxes(keras_op("Inv", a), -1, -2)

        return reductions.sum(log(abs(pivots)), -1), backward

    signs = sign(keras_op("Det", q)) * reductions.prod(sign(pivots), -1)
    return signs, custom_gradient(log_size)(matrix)
