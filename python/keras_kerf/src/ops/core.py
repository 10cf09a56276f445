"""The names that Keras looks for in `ops.core`, and in `ops` itself."""

from ..operands import Operand, cast, convert_to_numpy, convert_to_tensor, is_tensor, keras_op_list
from ..tensor import Tensor
from .control_flow import cond, fori_loop, scan, switch, while_loop
from .gradients import custom_gradient, grad, remat, stop_gradient
from .indexing import get_item, scatter, scatter_update, slice, slice_update
from .mapping import associative_scan, map, vectorized_map

__all__ = [
    "associative_scan",
    "cast",
    "cond",
    "convert_to_numpy",
    "convert_to_tensor",
    "custom_gradient",
    "fori_loop",
    "get_item",
    "grad",
    "is_tensor",
    "map",
    "remat",
    "scan",
    "scatter",
    "scatter_update",
    "shape",
    "slice",
    "slice_update",
    "stop_gradient",
    "switch",
    "unstack",
    "vectorized_map",
    "while_loop",
]


def shape(x: Operand) -> tuple[int, ...]:
    return tuple(x.shape if hasattr(x, "shape") else convert_to_tensor(x).shape)


def unstack(x: Operand, num: int | None = None, axis: int = 0) -> list[Tensor]:
    return keras_op_list("Unstack", x, num=num, axis=axis)
