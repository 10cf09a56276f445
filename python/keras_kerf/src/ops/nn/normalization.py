"""Ops that take out a mean and a spread."""

import numpy as np

from ... import dtypes
from ...operands import (
    Axes,
    Operand,
    as_float,
    cast,
    keras_op,
    keras_op_list,
    optional_handle,
    sizes,
)
from ...tensor import Tensor
from ..numpy.elementwise import clip


def moments(
    x: Operand, axes: Axes, keepdims: bool = False, synchronized: bool = False
) -> tuple[Tensor, Tensor]:
    if synchronized:
        raise NotImplementedError("Kerf does not implement synchronized=True. Leave it False.")
    tensor = as_float(x)
    wide = cast(tensor, dtypes.result_type(tensor.dtype_name, "float32"))
    results = keras_op_list("Moments", wide, axes=axes, keepdims=keepdims)
    if tensor.dtype_name == "float16":
        most = float(np.finfo(np.float16).max)
        results = [clip(y, -most, most) for y in results]
    return cast(results[0], tensor.dtype), cast(results[1], tensor.dtype)


def batch_normalization(
    x: Operand,
    mean: Operand,
    variance: Operand,
    axis: int,
    offset: Operand = None,
    scale: Operand = None,
    epsilon: float = 1e-3,
) -> Tensor:
    return keras_op(
        "BatchNorm",
        as_float(x),
        mean,
        variance,
        axis=axis,
        epsilon=epsilon,
        offset=optional_handle(offset),
        scale=optional_handle(scale),
    )


def layer_normalization(
    x: Operand, gamma: Operand = None, beta: Operand = None, axis: Axes = -1, epsilon: float = 1e-7
) -> Tensor:
    return keras_op(
        "LayerNorm",
        as_float(x),
        axis=sizes(axis),
        epsilon=epsilon,
        gamma=optional_handle(gamma),
        beta=optional_handle(beta),
    )
