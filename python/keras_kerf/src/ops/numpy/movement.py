"""Ops that move, repeat or drop elements without changing them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras.src.backend.common.backend_utils import canonicalize_axis
from kerf import Error, _core

from ...operands import (
    Axes,
    Operand,
    broadcast,
    cast,
    convert_to_tensor,
    keras_op,
    keras_op_list,
    known,
    numbers_for,
    promoted_tensors,
    sizes,
)
from ...scopes import at_users_line
from ...size import is_free
from ...tensor import Tensor
from .creation import arange, eye, ones, zeros_like


def _moving(name: str, x: Operand, **settings: Any) -> Tensor:
    return keras_op(name, convert_to_tensor(x), **settings)


def ndim(x: Operand) -> int:
    return len(x.shape) if hasattr(x, "shape") else convert_to_tensor(x).ndim


def size(x: Operand) -> int:
    return math.prod(x.shape) if hasattr(x, "shape") else convert_to_tensor(x).size


def reshape(x: Operand, newshape: Any) -> Tensor:
    if any(map(is_free, shape := sizes(newshape))):
        return Tensor(_core.reshape(convert_to_tensor(x).handle, shape))
    return _moving("Reshape", x, newshape=shape)


def ravel(x: Operand) -> Tensor:
    return reshape(x, size(x))


def expand_dims(x: Operand, axis: Axes) -> Tensor:
    return _moving("ExpandDims", x, axis=axis)


def squeeze(x: Operand, axis: Axes = None) -> Tensor:
    return _unless_no_axes(axis, x, lambda: _moving("Squeeze", x, axis=axis))


def flip(x: Operand, axis: Axes = None) -> Tensor:
    return _unless_no_axes(axis, x, lambda: _moving("Flip", x, axis=axis))


def _unless_no_axes(axis: Axes, x: Operand, op: Callable[[], Tensor]) -> Tensor:
    """To Kerf's ops, an empty list of axes stands for all of them."""
    return convert_to_tensor(x) if axis is not None and not sizes(axis) else op()


def transpose(x: Operand, axes: Axes = None) -> Tensor:
    return _moving("Transpose", x, axes=axes)


def moveaxis(x: Operand, source: Axes, destination: Axes) -> Tensor:
    return _moving("Moveaxis", x, source=source, destination=destination)


def swapaxes(x: Operand, axis1: int, axis2: int) -> Tensor:
    return _moving("Swapaxes", x, axis1=axis1, axis2=axis2)


def broadcast_to(x: Operand, shape: Any) -> Tensor:
    return broadcast(x, shape)


def rot90(array: Operand, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    if ndim(array) < 2:
        raise Error(f"Input array must have at least 2 dimensions, but it has {ndim(array)}.")
    if len(axes) != 2 or axes[0] == axes[1]:
        raise Error(f"Invalid axes: {axes}. Give two that differ.")
    return _moving("Rot90", array, k=k, axes=axes)


def roll(x: Operand, shift: Any, axis: Axes = None) -> Tensor:
    if known(shift) is not None:
        return _moving("Roll", x, shift=shift, axis=axis)
    y = convert_to_tensor(x)
    if axis is None:
        return roll(y.ravel(), shift, 0).reshape(y.shape)
    for along, by in zip(sizes(axis), broadcast_to(shift, len(sizes(axis)))):
        y = take(y, (arange(y.shape[along]) - by) % y.shape[along], along)
    return y


def repeat(x: Operand, repeats: Any, axis: int | None = None) -> Tensor:
    if is_free(repeats):
        y = ravel(x) if axis is None else convert_to_tensor(x)
        along = canonicalize_axis(axis or 0, y.ndim)
        before, after = y.shape[: along + 1], y.shape[along + 1 :]
        copies = broadcast(expand_dims(y, along + 1), (*before, repeats, *after))
        return reshape(copies, (*before[:-1], before[-1] * repeats, *after))
    return _moving("Repeat", x, repeats=numbers_for("repeat", repeats), axis=axis)


def tile(x: Operand, repeats: Any) -> Tensor:
    y, times = convert_to_tensor(x), sizes(repeats)
    if not any(map(is_free, times)):
        return _moving("Tile", y, repeats=times)
    rank = max(y.ndim, len(times))
    pairs = list(zip(*((1,) * (rank - len(each)) + each for each in (times, y.shape))))
    spaced = reshape(y, [n for _, own in pairs for n in (1, own)])
    copies = broadcast(spaced, [n for pair in pairs for n in pair])
    return reshape(copies, [count * own for count, own in pairs])


def concatenate(xs: Sequence[Operand], axis: int | None = 0) -> Tensor:
    parts = xs if axis is not None else [ravel(x) for x in xs]
    return keras_op("Concatenate", *promoted_tensors(*parts), axis=axis)


def stack(x: Sequence[Operand], axis: int = 0) -> Tensor:
    return keras_op("Stack", *promoted_tensors(*x), axis=axis)


def hstack(xs: Sequence[Operand]) -> Tensor:
    return keras_op("Hstack", *promoted_tensors(*xs))


def vstack(xs: Sequence[Operand]) -> Tensor:
    return keras_op("Vstack", *promoted_tensors(*xs))


def column_stack(xs: Sequence[Operand]) -> Tensor:
    return concatenate([x if ndim(x) > 1 else reshape(x, (-1, 1)) for x in xs], axis=1)


def append(x1: Operand, x2: Operand, axis: int | None = None) -> Tensor:
    return concatenate([x1, x2], axis)


def split(x: Operand, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    return keras_op_list("Split", x, indices_or_sections=indices_or_sections, axis=axis)


def pad(
    x: Operand, pad_width: Any, mode: str = "constant", constant_values: Operand = None
) -> Tensor:
    y = convert_to_tensor(x)
    widths = np.broadcast_to(numbers_for("pad", pad_width), (y.ndim, 2))
    if mode == "constant":
        if (value := known(0 if constant_values is None else constant_values)) is not None:
            return keras_op("Pad", y, pad_width=widths, constant_values=float(value))
        is_inside = pad(ones(y.shape, "bool"), widths)
        return keras_op("Where", is_inside, pad(y, widths), cast(constant_values, y.dtype))
    if constant_values is not None:
        raise Error(
            "Argument `constant_values` can only be provided when `mode == 'constant'`, "
            f"and not {mode!r}."
        )
    if mode in ("reflect", "symmetric") and (widths.max(axis=1) < y.shape).all():
        return keras_op("Pad", y, pad_width=widths, mode=mode)
    if mode not in ("reflect", "symmetric", "edge", "wrap"):
        raise Error(f"mode must be constant, reflect, symmetric, edge or wrap, and not {mode!r}.")
    for axis in np.flatnonzero(widths.any(axis=1)).tolist():
        sources = np.pad(np.arange(y.shape[axis]), widths[axis], mode)  # type: ignore[call-overload]
        y = take(y, sources, axis)
    return y


def take(x: Operand, indices: Operand, axis: int | None = None) -> Tensor:
    with at_users_line():
        return keras_op("Take", x, convert_to_tensor(indices), axis=axis)


def take_along_axis(x: Operand, indices: Operand, axis: int | None = None) -> Tensor:
    with at_users_line():
        return keras_op("TakeAlongAxis", x, convert_to_tensor(indices), axis=axis)


def diff(a: Operand, n: int = 1, axis: int = -1) -> Tensor:
    if n < 0:
        raise Error(f"The order of a difference must be non-negative, and not {n}.")
    return _moving("Diff", a, n=n, axis=canonicalize_axis(axis, ndim(a)))


def diagonal(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    tensor = convert_to_tensor(x)
    return cast(keras_op("Diagonal", tensor, offset=offset, axis1=axis1, axis2=axis2), tensor.dtype)


def diag(x: Operand, k: int = 0) -> Tensor:
    if ndim(x) == 2:
        return diagonal(x, k)
    if ndim(x) != 1:
        raise Error(f"diag takes a vector or a matrix, and not {ndim(x)} axes.")
    columns = pad(x, [(max(k, 0), max(-k, 0))])
    return keras_op("Where", eye(len(columns), k=k, dtype="bool"), columns, zeros_like(columns))


def tril(x: Operand, k: int = 0) -> Tensor:
    return _moving("Tril", x, k=k)


def triu(x: Operand, k: int = 0) -> Tensor:
    return _moving("Triu", x, k=k)


def unravel_index(indices: Operand, shape: Any) -> tuple[Tensor, ...]:
    flat, dims = convert_to_tensor(indices), sizes(shape)
    return tuple(flat // math.prod(dims[i + 1 :]) % dims[i] for i in range(len(dims)))
