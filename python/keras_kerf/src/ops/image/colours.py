"""From one colour space to another."""

import ml_dtypes
from keras.src.backend.config import standardize_data_format
from kerf import Error

from ... import dtypes
from ...operands import Operand, cast, keras_op, keras_op_list
from ...tensor import Tensor
from .. import numpy as knp
from .layout import as_images, on_batch


def rgb_to_grayscale(images: Operand, data_format: str | None = None) -> Tensor:
    x, layout = as_images(images), standardize_data_format(data_format)
    if x.shape[-1 if layout == "channels_last" else -3] not in (1, 3):
        raise Error(
            "Invalid channel size: expected 3 (RGB) or 1 (Grayscale). "
            f"Received input with shape: images.shape={x.shape}"
        )
    return keras_op("RGBToGrayscale", x, data_format=layout)


def _channels(x: Tensor) -> list[Tensor]:
    if not dtypes.is_float(x.dtype_name):
        raise Error(f"Invalid images dtype: expected float dtype. Received: images.dtype={x.dtype}")
    if x.shape[-1] != 3:
        raise Error(f"Invalid channel size: expected 3, and not {x.shape[-1]}.")
    return keras_op_list("Unstack", x, axis=-1)


def rgb_to_hsv(images: Operand, data_format: str | None = None) -> Tensor:
    def convert(x: Tensor) -> Tensor:
        channels = _channels(x)
        noise = float(ml_dtypes.finfo(x.dtype).eps)
        red, green, blue = (knp.where(abs(c) < noise, 0, c) for c in channels)
        value = knp.maximum(knp.maximum(red, green), blue)
        chroma = value - knp.minimum(knp.minimum(red, green), blue)
        sixths = knp.select(
            [value == red, value == green],
            [green - blue, blue - red + 2 * chroma],
            red - green + 4 * chroma,
        )
        hue = knp.divide_no_nan(sixths, 6 * chroma)
        saturation = knp.divide_no_nan(chroma, knp.maximum(value, 0))
        return knp.stack([knp.where(hue < 0, hue + 1, hue), saturation, value], -1)

    return on_batch(images, data_format, convert)


def hsv_to_rgb(images: Operand, data_format: str | None = None) -> Tensor:
    def convert(x: Tensor) -> Tensor:
        hue, saturation, value = (channel[..., None] for channel in _channels(x))
        sector = (hue % 1 * 6 + cast([5, 3, 1], x.dtype)) % 6
        return value * (1 - saturation * knp.clip(knp.minimum(sector, 4 - sector), 0, 1))

    return on_batch(images, data_format, convert)
