"""Linear filters, and resampling onto another grid."""

from collections.abc import Sequence

import numpy as np
from keras.src.backend.config import standardize_data_format
from kerf import Error

from ...operands import Operand, as_float, cast, keras_op, sizes
from ...tensor import Tensor
from .. import numpy as knp
from ..nn import depthwise_conv
from .layout import as_images, check_choice, on_batch

_CUBIC = ("cubic", "bicubic", "tricubic")
_LINEAR = ("linear", "bilinear", "trilinear")
_LANCZOS = ("lanczos3", "lanczos5")


def resize(
    images: Operand,
    size: Sequence[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Tensor:
    check_choice("interpolation", interpolation, ("bilinear", "nearest", "bicubic", *_LANCZOS))
    check_choice("fill_mode", fill_mode, ("constant",))
    return keras_op(
        "Resize",
        as_images(images),
        size=sizes(size),
        interpolation=interpolation,
        antialias=antialias,
        crop_to_aspect_ratio=crop_to_aspect_ratio,
        pad_to_aspect_ratio=pad_to_aspect_ratio,
        fill_value=fill_value,
        data_format=standardize_data_format(data_format),
    )


def _kernel(method: str, distance: Tensor) -> Tensor:
    if method in _LINEAR:
        return knp.maximum(1 - distance, 0)
    if method in _CUBIC:  # Keys's, with a = -1/2.
        near = (1.5 * distance - 2.5) * distance**2 + 1
        far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
        return knp.select([distance < 1, distance < 2], [near, far])
    radius = int(method[-1])
    return knp.select([distance <= radius], [knp.sinc(distance) * knp.sinc(distance / radius)])


def scale_and_translate(
    images: Operand,
    output_shape: Sequence[int],
    scale: Operand,
    translation: Operand,
    spatial_dims: Sequence[int],
    method: str,
    antialias: bool = True,
) -> Tensor:
    check_choice("method", method, _LINEAR + _CUBIC + _LANCZOS)
    y = as_float(images)
    if len(output_shape) != y.ndim:
        raise Error(f"output_shape {output_shape} needs a size for each axis of {y.shape}.")
    for axis, factor, shift in zip(spatial_dims, as_float(scale), as_float(translation)):
        size = y.shape[axis]
        centres = (knp.arange(output_shape[axis]) + 0.5 - shift) / factor
        reach = knp.maximum(1 / factor, 1) if antialias else 1
        weights = _kernel(method, abs(centres - (knp.arange(size)[:, None] + 0.5)) / reach)
        totals = knp.sum(weights, 0)
        is_seen = (centres >= 0) & (centres <= size) & (abs(totals) > 1e-4)
        weights = knp.where(is_seen, knp.divide_no_nan(weights, totals), 0)
        y = knp.moveaxis(knp.moveaxis(y, axis, -1) @ cast(weights, y.dtype), -1, axis)
    return y


def _filtered(x: Tensor, kernel: Tensor) -> Tensor:
    per_channel = knp.broadcast_to(kernel[..., None, None], (*kernel.shape, x.shape[-1], 1))
    return depthwise_conv(x, cast(per_channel, as_float(x).dtype), 1, "same", "channels_last")


def gaussian_blur(
    images: Operand,
    kernel_size: Sequence[int] = (3, 3),
    sigma: Operand = (1.0, 1.0),
    data_format: str | None = None,
) -> Tensor:
    def blur(x: Tensor) -> Tensor:
        y = x
        for axis, (size, spread) in enumerate(zip(sizes(kernel_size), as_float(sigma))):
            bell = knp.exp(-0.5 * ((knp.arange(size) - (size - 1) / 2) / spread) ** 2)
            y = _filtered(y, knp.expand_dims(bell / knp.sum(bell), 1 - axis))
        return cast(y, x.dtype)

    return on_batch(images, data_format, blur)


def sobel_edges(images: Operand, data_format: str | None = None) -> Tensor:
    down = np.outer([-1, 0, 1], [1, 2, 1])

    def edges(x: Tensor) -> Tensor:
        return knp.stack([_filtered(x, as_float(kernel)) for kernel in (down, down.T)], -1)

    return on_batch(images, data_format, edges)
