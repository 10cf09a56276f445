"""Ops that combine the elements along some axes."""

from collections.abc import Callable
from typing import Any

from kerf import Error

from ... import dtypes
from ...operands import (
    Axes,
    Operand,
    as_float,
    cast,
    convert_to_tensor,
    keras_op,
    optional_handle,
    promoted_tensors,
    sizes,
)
from ...size import is_free
from ...tensor import Tensor
from .elementwise import as_number
from .movement import diagonal, diff, moveaxis


def reduce(name: str, x: Tensor, axis: Axes, keepdims: bool | None, **settings: Any) -> Tensor:
    if axis is not None and not sizes(axis):  # To Kerf's ops, that would stand for all axes.
        return keras_op(name, x[None], axis=0, **settings)
    return keras_op(name, x, axis=axis, keepdims=keepdims, **settings)


def reduction(name: str, convert: Callable[[Operand], Tensor]) -> Callable[..., Tensor]:
    def op(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return reduce(name, convert(x), axis, keepdims)

    return op


def _as_terms(x: Operand, dtype: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    return cast(tensor, dtype or dtypes.sum_type(tensor.dtype_name))


all = reduction("All", lambda x: cast(x, "bool"))
any = reduction("Any", lambda x: cast(x, "bool"))
mean = reduction("Mean", as_float)
median = reduction("Median", as_float)
ptp = reduction("Ptp", convert_to_tensor)
std = reduction("Std", as_float)
sum = reduction("Sum", _as_terms)
var = reduction("Var", as_float)


def prod(x: Operand, axis: Axes = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    terms = _as_terms(x, dtype)
    return cast(reduce("Prod", terms, axis, keepdims), terms.dtype)


def _extreme(name: str) -> Callable[..., Tensor]:
    def op(
        x: Operand, axis: Axes = None, keepdims: bool = False, initial: Operand = None
    ) -> Tensor:
        tensor = convert_to_tensor(x)
        lengths = tensor.shape if axis is None else [tensor.shape[i] for i in sizes(axis)]
        if initial is None and 0 in [n for n in lengths if not is_free(n)]:
            raise Error(f"Cannot compute the {name.lower()} of an empty tensor. Give `initial`.")
        start = optional_handle(None if initial is None else cast(initial, tensor.dtype))
        return reduce(name, tensor, axis, keepdims, initial=start)

    return op


max = _extreme("Max")
min = _extreme("Min")
argmax = reduction("Argmax", convert_to_tensor)
argmin = reduction("Argmin", convert_to_tensor)


def count_nonzero(x: Operand, axis: Axes = None) -> Tensor:
    return sum(cast(x, "bool"), axis)


def average(x: Operand, axis: Axes = None, weights: Operand = None) -> Tensor:
    if weights is None:
        return mean(x, axis)
    values, shares = promoted_tensors(x, weights, to_float=True)
    return reduce("Average", values, axis, None, weights=shares.handle)


def _cumulative(name: str) -> Callable[..., Tensor]:
    def op(x: Operand, axis: int | None = None, dtype: Any = None) -> Tensor:
        terms = as_number(convert_to_tensor(x, dtype))
        return cast(keras_op(name, terms, axis=axis), terms.dtype)

    return op


cumprod = _cumulative("Cumprod")
cumsum = _cumulative("Cumsum")


def trace(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return sum(diagonal(x, offset, axis1, axis2), -1)


def trapezoid(y: Operand, x: Operand = None, dx: Operand = 1.0, axis: int = -1) -> Tensor:
    heights = moveaxis(as_float(y), axis, -1)
    if x is not None:
        points = convert_to_tensor(x)
        dx = diff(points if points.ndim == 1 else moveaxis(points, axis, -1))
    return sum((heights[..., 1:] + heights[..., :-1]) * dx / 2, -1)
