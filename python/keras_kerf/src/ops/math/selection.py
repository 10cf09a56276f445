"""Segments, and the largest elements."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from ... import dtypes
from ...operands import Operand, cast, convert_to_tensor, keras_op_list, numbers_for
from ...tensor import Tensor
from .. import numpy as knp
from ..indexing import combine_at


def _identity(mode: str, name: str) -> float:
    if mode in ("add", "mul"):
        return int(mode == "mul")
    if dtypes.is_float(name):
        return -np.inf if mode == "max" else np.inf
    limits = ml_dtypes.iinfo(name)
    return int(limits.min if mode == "max" else limits.max)


def _segment_reduction(mode: str) -> Callable[..., Tensor]:
    def op(
        data: Operand, segment_ids: Operand, num_segments: int | None = None, sorted: bool = False
    ) -> Tensor:
        values, ids = convert_to_tensor(data), cast(segment_ids, "int32")
        if num_segments is None:
            num_segments = numbers_for("a segment op without num_segments", ids).max() + 1
        count = int(num_segments)
        # What belongs to no segment goes to one more, which is dropped.
        rows = knp.where((ids >= 0) & (ids < count), ids, count)
        shape = (count + 1, *values.shape[ids.ndim :])
        start = knp.full(shape, _identity(mode, values.dtype_name), values.dtype)
        return combine_at(start, [rows], values, mode)[:count]

    return op


segment_max = _segment_reduction("max")
segment_min = _segment_reduction("min")
segment_prod = _segment_reduction("mul")
segment_sum = _segment_reduction("add")


def top_k(x: Operand, k: int, sorted: bool = True, is_stable: bool = True) -> tuple[Tensor, Tensor]:
    values, positions = keras_op_list("TopK", x, k=k)  # Always sorted, and stable.
    return values, positions


def in_top_k(targets: Operand, predictions: Operand, k: int) -> Tensor:
    scores = convert_to_tensor(predictions)
    own = knp.take_along_axis(scores, cast(targets, "int32")[..., None], -1)
    return knp.sum(scores > knp.where(knp.isnan(own), -np.inf, own), -1) < k
