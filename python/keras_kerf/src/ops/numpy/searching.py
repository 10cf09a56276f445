"""Sorting, and ops that look values up or count them."""

import itertools
import math
from typing import Any

import numpy as np
from kerf import Error

from ...operands import (
    Axes,
    Operand,
    as_float,
    cast,
    convert_to_tensor,
    keras_op,
    numbers_for,
    promoted_tensors,
    sizes,
)
from ...tensor import Tensor
from ..indexing import combine_at
from . import elementwise, reductions
from .creation import arange, zeros
from .elementwise import as_number, isnan, minimum, where
from .movement import expand_dims, moveaxis, take


def sort(x: Operand, axis: int | None = -1) -> Tensor:
    return keras_op("Sort", convert_to_tensor(x), axis=axis)


def argsort(x: Operand, axis: int | None = -1) -> Tensor:
    tensor = convert_to_tensor(x)
    return keras_op("Argsort", tensor, axis=axis if tensor.ndim else None)


def searchsorted(sorted_sequence: Operand, values: Operand, side: str = "left") -> Tensor:
    table, wanted = promoted_tensors(sorted_sequence, values)
    if table.ndim != 1:
        raise Error(f"`searchsorted` only supports 1-D sorted sequences, but got {table.shape}.")
    if side not in ("left", "right"):
        raise Error(f'side must be "left" or "right", and not {side!r}.')
    count = zeros(wanted.shape, "int32")  # Of the entries that come first, found bit by bit.
    for bit in reversed(range(len(table).bit_length())):
        more = count + (1 << bit)
        entry = take(table, minimum(more, len(table)) - 1)
        if side == "left":  # NaN is sorted last.
            is_first = (entry < wanted) | (isnan(wanted) & ~isnan(entry))
        else:
            is_first = (entry <= wanted) | isnan(wanted)
        count = where(is_first & (more <= len(table)), more, count)
    return count


def digitize(x: Operand, bins: Operand) -> Tensor:
    edges = convert_to_tensor(bins)
    rising = searchsorted(edges, x, "right")
    if len(edges) < 2:
        return rising
    falling = len(edges) - searchsorted(edges[::-1], x, "right")
    return convert_to_tensor(where(edges[0] <= edges[-1], rising, falling))


def isin(x1: Operand, x2: Operand, assume_unique: bool = False, invert: bool = False) -> Tensor:
    is_found = reductions.any(expand_dims(x1, -1) == convert_to_tensor(x2).ravel(), -1)
    return ~is_found if invert else is_found


def bincount(
    x: Operand, weights: Operand = None, minlength: int = 0, sparse: bool = False
) -> Tensor:
    """In a compiled step there are `minlength` bins, and a larger value is an error."""
    values = convert_to_tensor(x, sparse=sparse)
    length = minlength
    if not minlength or values.known() is not None:
        numbers = numbers_for("bincount without minlength", values)
        length = max(minlength, int(numbers.max()) + 1 if numbers.size else 0)
    amounts = as_number(1 if weights is None else weights)
    rows = [arange(values.shape[0])[:, None]] if values.ndim == 2 else []
    bins = zeros((*values.shape[:-1], length), amounts.dtype)
    return combine_at(bins, [*rows, elementwise.maximum(values, 0)], amounts, "add")


def quantile(
    x: Operand, q: Operand, axis: Axes = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    tensor = as_float(x)
    axes = sorted(i % tensor.ndim for i in (range(tensor.ndim) if axis is None else sizes(axis)))
    count = math.prod(tensor.shape[i] for i in axes)
    rows = moveaxis(tensor, axes, range(len(axes))) if axes else tensor
    rows = sort(rows.reshape((count, *rows.shape[len(axes) :])), 0)
    position = cast(q, "float64" if tensor.dtype_name == "float64" else "float32") * (count - 1)
    below, above = elementwise.floor(position), elementwise.ceil(position)
    share_above = {
        "linear": position - below,
        "lower": below * 0,
        "higher": above - below,
        "midpoint": (above - below) / 2,
        "nearest": elementwise.round(position) - below,
    }.get(method)
    if share_above is None:
        raise Error(f"method must be linear, lower, higher, midpoint or nearest, not {method!r}.")
    share = share_above.reshape(position.shape + (1,) * (rows.ndim - 1))
    low, high = (take(rows, cast(i, "int32"), 0) for i in (below, above))
    mixed = where(share == 0, low, where(share == 1, high, low * (1 - share) + high * share))
    result = cast(where(isnan(rows[-1]), np.nan, mixed), tensor.dtype)
    return expand_dims(result, [i + position.ndim for i in axes]) if keepdims else result


def percentile(
    x: Operand, q: Operand, axis: Axes = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    return quantile(x, cast(q, "float64") / 100, axis, method, keepdims)


def _unique_in_program(x: Tensor) -> tuple[Tensor, ...]:
    """The values, where each first occurs, each element's place among them, and their counts."""
    order = argsort(x.ravel())
    ranked, places = take(x.ravel(), order), arange(x.size)
    is_first = (places == 0) | (ranked != take(ranked, elementwise.maximum(places - 1, 0)))
    (starts,) = elementwise.nonzero(is_first)
    groups = reductions.cumsum(is_first, dtype="int32") - 1
    inverse = combine_at(zeros(x.size, "int32"), [order], groups, "set").reshape(x.shape)
    counts = combine_at(zeros(starts.shape, "int32"), [groups], 1, "add")
    return take(ranked, starts), take(order, starts), inverse, counts


def unique(
    x: Operand,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    size: int | None = None,
    fill_value: Operand = None,
) -> Any:
    if axis is None and size is None and (tensor := convert_to_tensor(x)).known() is None:
        wanted = (True, return_index, return_inverse, return_counts)
        parts = list(itertools.compress(_unique_in_program(tensor), wanted))
        return tuple(parts) if len(parts) > 1 else parts[0]
    given = numbers_for("unique with a size or an axis", x)
    values, index, inverse, counts = np.unique(given, True, True, True, axis, equal_nan=False)

    def resized(part: np.ndarray, along: int, filler: Any) -> np.ndarray:
        if size is None:
            return part
        kept = np.moveaxis(part, along, 0)[:size]
        rest = np.broadcast_to(filler, (size - len(kept), *kept.shape[1:])).astype(part.dtype)
        return np.moveaxis(np.concatenate([kept, rest]), 0, along)

    least = np.take(values, 0, axis or 0) if values.size else 0
    results = [
        cast(resized(values, axis or 0, least if fill_value is None else fill_value), given.dtype)
    ]
    if return_index:
        results.append(cast(resized(index, 0, index[0] if index.size else 0), "int32"))
    if return_inverse:
        results.append(cast(inverse, "int32"))
    if return_counts:
        results.append(cast(resized(counts, 0, 0), "int32"))
    return tuple(results) if len(results) > 1 else results[0]
