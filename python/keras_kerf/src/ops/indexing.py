"""Reading and writing parts of a tensor."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np
from kerf import Error, _core

from ..operands import (
    Operand,
    cast,
    convert_to_tensor,
    handles_of,
    keras_op,
    keras_op_list,
    nonzero_of,
    sizes,
)
from ..scopes import at_users_line
from ..size import is_free
from ..tensor import Tensor

_WHOLE = builtins.slice(None)


def gather(x: Tensor, indices: Sequence[Operand], axis: int = 0) -> Tensor:
    """`x[..., i, j]`, with the indices for the axes from `axis` on."""
    with at_users_line():
        return Tensor(_core.gather(x.handle, handles_of(indices), axis))


def combine_at(x: Tensor, indices: Sequence[Operand], updates: Operand, mode: str) -> Tensor:
    """`x[i, j] = updates`, or `+=` and so on."""
    values = cast(updates, x.dtype_name).handle
    with at_users_line():
        return Tensor(_core.scatter(x.handle, handles_of(indices), values, _core.ScatterMode[mode]))


def _index(part: Any) -> list[Any]:
    """Python's int, slice, None or Ellipsis, or else one tensor of integers for each axis."""
    if part is None or part is Ellipsis:
        return [part]
    if isinstance(part, builtins.slice):
        bounds = (part.start, part.stop, part.step)
        return [builtins.slice(*(n if n is None else sizes(n)[0] for n in bounds))]
    if isinstance(part, int | np.integer) and not is_free(part):
        return [int(part)]
    index = convert_to_tensor(part, "int32" if isinstance(part, list) and not part else None)
    if index.dtype_name != "bool":
        return [index]
    return list(nonzero_of(index))


def get_item(x: Tensor, key: Any) -> Tensor:
    """NumPy's `x[key]`."""
    parts = [i for part in (key if isinstance(key, tuple) else (key,)) for i in _index(part)]
    is_advanced = any(isinstance(part, Tensor) for part in parts)
    picked = [i for i, part in enumerate(parts) if is_advanced and isinstance(part, Tensor | int)]
    are_adjacent = not picked or picked[-1] - picked[0] == len(picked) - 1
    skipped = x.ndim - sum(part is not None and part is not Ellipsis for part in parts)
    if skipped < 0:
        raise IndexError(f"There are too many indices for a tensor of the shape {x.shape}.")
    basic: list[Any] = []
    axes = []
    for i, part in enumerate(parts):
        if i in picked:
            axes.append(len(basic))
        basic += [_WHOLE] * skipped if part is Ellipsis else [_WHOLE if i in picked else part]
    y = Tensor(_core.get_item(x.handle, basic))
    if not picked:
        return y
    if not are_adjacent:
        y = keras_op("Moveaxis", y, source=axes, destination=range(len(axes)))
    return gather(y, [parts[i] for i in picked], axes[0] if are_adjacent else 0)


def scatter_update(
    inputs: Operand, indices: Operand, updates: Operand, reduction: str | None = None
) -> Tensor:
    if reduction not in (None, "add", "max", "min", "mul"):
        raise Error(f"Unsupported reduction: {reduction!r}. Use add, max, min, mul or None.")
    positions = keras_op_list("Unstack", indices, axis=-1)
    return combine_at(convert_to_tensor(inputs), positions, updates, reduction or "set")


def scatter(indices: Operand, values: Operand, shape: Any) -> Tensor:
    updates = convert_to_tensor(values)
    zeros = Tensor(_core.full(sizes(shape), 0, updates.dtype_name))
    return scatter_update(zeros, indices, updates, "add")


def slice(inputs: Operand, start_indices: Any, shape: Any) -> Tensor:
    x, starts = convert_to_tensor(inputs), list(start_indices)
    wanted = [
        x.shape[i] - sizes(starts[i])[0] if n == -1 else n for i, n in enumerate(sizes(shape))
    ]
    return Tensor(_core.dynamic_slice(x.handle, handles_of(starts), wanted))


def slice_update(inputs: Operand, start_indices: Any, updates: Operand) -> Tensor:
    x = convert_to_tensor(inputs)
    part = cast(updates, x.dtype_name)
    return Tensor(_core.update_slice(x.handle, handles_of(start_indices), part.handle))
