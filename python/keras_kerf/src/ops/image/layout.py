"""The axes of images, and the checks that ops on them share."""

from collections.abc import Callable, Collection
from typing import Any

from keras.src.backend.config import standardize_data_format
from kerf import Error

from ...operands import Operand, convert_to_tensor
from ...tensor import Tensor
from ...tracing import in_trace
from .. import numpy as knp


def check_choice(argument: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise Error(
            f"Invalid value for argument `{argument}`. Expected one of {tuple(choices)}. "
            f"Received: {argument}={value}"
        )


def as_images(images: Operand) -> Tensor:
    x = convert_to_tensor(images)
    if x.ndim not in (3, 4):
        raise Error(
            "Invalid images rank: expected rank 3 (single image) or rank 4 (batch of images). "
            f"Received input with shape: images.shape={x.shape}"
        )
    return x


def on_batch(images: Operand, data_format: str | None, op: Callable[[Tensor], Tensor]) -> Tensor:
    """Calls an op that takes and gives a batch of images with their channels last."""
    x = as_images(images)
    channels = -1 if standardize_data_format(data_format) == "channels_last" else 1

    def formula() -> Tensor:
        y = op(knp.moveaxis(x if x.ndim == 4 else x[None], channels, -1))
        y = knp.moveaxis(y, 3, channels % 4)
        return y if x.ndim == 4 else y[0]

    return in_trace(formula)
