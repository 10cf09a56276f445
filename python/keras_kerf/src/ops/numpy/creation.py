"""New tensors."""

import math
from typing import Any

import numpy as np
from kerf import Error, _core

from ... import dtypes
from ...operands import (
    Operand,
    as_float,
    broadcast,
    cast,
    convert_to_tensor,
    is_number,
    keras_op,
    known,
    promoted_tensors,
    sizes,
)
from ...size import is_free
from ...tensor import Tensor


def array(x: Operand, dtype: Any = None) -> Tensor:
    return Tensor(convert_to_tensor(x, dtype).handle)  # A new object, which has no mask.


copy = array


def full(shape: Any, fill_value: Operand, dtype: Any = None) -> Tensor:
    name = dtypes.name_of(dtype)
    if is_number(fill_value) and not is_free(fill_value) and float(fill_value) == fill_value:
        return Tensor(_core.full(sizes(shape), fill_value, name))
    return broadcast(cast(fill_value, name), shape)


def zeros(shape: Any, dtype: Any = None) -> Tensor:
    return full(shape, 0, dtype)


def ones(shape: Any, dtype: Any = None) -> Tensor:
    return full(shape, 1, dtype)


def full_like(x: Operand, fill_value: Operand, dtype: Any = None) -> Tensor:
    like = x if hasattr(x, "assign") else convert_to_tensor(x)  # A variable need not be read.
    return full(like.shape, fill_value, dtype or like.dtype)


def zeros_like(x: Operand, dtype: Any = None) -> Tensor:
    return full_like(x, 0, dtype)


def ones_like(x: Operand, dtype: Any = None) -> Tensor:
    return full_like(x, 1, dtype)


empty = zeros


def arange(start: Operand, stop: Operand = None, step: Operand = None, dtype: Any = None) -> Tensor:
    given = [x for x in (start, stop, step) if x is not None]
    name = promoted_tensors(*given)[0].dtype_name if dtype is None else dtypes.name_of(dtype)
    bounds = (0, start) if stop is None else (start, stop)
    first, last, stride = (_number_if_known(x) for x in (*bounds, 1 if step is None else step))
    if any(isinstance(x, Tensor) for x in (first, last, stride)):
        span = cast(last - first, "float64")
        count = cast(keras_op("Ceil", span / cast(stride, "float64")), "int32")
        return cast(cast(Tensor(_core.arange_to(count.handle)), name) * stride + first, name)
    if (first, stride) == (0, 1):
        return cast(Tensor(_core.arange(math.ceil(last) if last >= 0 else 0)), name)
    if any(map(is_free, (first, last))) and all(isinstance(x, int) for x in (first, last, stride)):
        count = -((first - last) // stride) if stride > 0 else -((last - first) // -stride)
        return cast(arange(count) * stride + first, name)
    return cast(np.arange(*map(_plain, (first, last, stride))), name)


def _plain(x: Any) -> Any:
    return int(x) if is_free(x) else x


def _number_if_known(x: Operand) -> Any:
    if is_number(x):
        return x
    return convert_to_tensor(x).reshape(()) if (values := known(x)) is None else values.item()


def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if num < 0:
        raise Error(f"`num` must be a non-negative integer, and not {num}.")
    natural = promoted_tensors(start, stop, to_float=True)[0].dtype_name
    name = natural if dtype is None else dtypes.name_of(dtype)
    first, last = cast(start, "float64"), cast(stop, "float64")
    gaps = int(num) - bool(endpoint)
    counts = np.arange(int(num)).reshape(-1, *[1] * max(first.ndim, last.ndim))
    points = first + (last - first) * cast(counts, "float64") / max(gaps, 1)
    points = points if dtypes.is_float(name) else keras_op("Floor", points)
    result = keras_op("Moveaxis", cast(points, name), source=0, destination=axis)
    return (result, cast((last - first) / (gaps or np.nan), natural)) if retstep else result


def logspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    base: Operand = 10,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    natural = promoted_tensors(start, stop, to_float=True)[0].dtype_name
    exponents = linspace(start, stop, num, endpoint, dtype="float64", axis=axis)
    return cast(base**exponents, dtype or natural)


def _diagonals(rows: int, columns: int | None) -> Tensor:
    """For each element of a matrix, the diagonal that it is on."""
    for size in (rows, columns):
        if isinstance(size, float) or dtypes.is_float(str(getattr(size, "dtype", ""))):
            raise TypeError(f"The size of a matrix must be an integer, and not {size!r}.")
    return arange(rows if columns is None else columns) - arange(rows)[:, None]


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Tensor:
    return cast(_diagonals(N, M) == k, dtypes.name_of(dtype))


def identity(n: int, dtype: Any = None) -> Tensor:
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Tensor:
    return cast(_diagonals(N, M) <= k, dtypes.name_of(dtype))


def bartlett(x: Operand) -> Tensor:
    return as_float(np.bartlett(int(x)))


def kaiser(x: Operand, beta: float) -> Tensor:
    return as_float(np.kaiser(int(x), float(beta)))


def vander(x: Operand, N: int | None = None, increasing: bool = False) -> Tensor:
    tensor = convert_to_tensor(x)
    exponents = arange(len(tensor) if N is None else N, dtype=tensor.dtype)
    return tensor[:, None] ** (exponents if increasing else exponents[::-1])


def meshgrid(*x: Operand, indexing: str = "xy") -> list[Tensor]:
    if indexing not in ("xy", "ij"):
        raise Error(f'indexing must be "xy" or "ij", and not {indexing!r}.')
    vectors = [convert_to_tensor(vector).ravel() for vector in x]
    axes = list(range(len(x)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [vectors[axis].size for axis in axes]
    return [
        broadcast(v.reshape(-1, *[1] * (len(x) - 1 - axis)), shape)
        for v, axis in zip(vectors, axes)
    ]
