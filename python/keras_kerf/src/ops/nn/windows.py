"""Convolution, pooling and other ops on the windows of an image."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras.src.backend.common import backend_utils
from keras.src.backend.config import standardize_data_format
from kerf import Error

from ...operands import Operand, as_float, cast, convert_to_tensor, keras_op, sizes
from ...tensor import Tensor
from .. import numpy as knp
from ..indexing import combine_at

Sizes = int | Sequence[int]


def _convolve(
    name: str, inputs: Operand, kernel: Operand, data_format: str | None, **window: Any
) -> Tensor:
    weights, layout = as_float(kernel), standardize_data_format(data_format)
    x = cast(inputs, weights.dtype)
    if name == "DepthwiseConv":
        backend_utils.check_conv_input_channels(x, weights, layout)
    elif name == "ConvTranspose":
        backend_utils.check_conv_transpose_input_channels(x, weights, layout)
    y = keras_op(name, x, weights, data_format=layout, **window)
    if x.size and not y.size:
        raise Error(
            f"The convolution operation resulted in an empty output: inputs of the shape {x.shape} "
            f'are too small for a kernel of {weights.shape}. Use padding="same".'
        )
    return y


def _convolution(name: str) -> Callable[..., Tensor]:
    def op(
        inputs: Operand,
        kernel: Operand,
        strides: Sizes = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Sizes = 1,
    ) -> Tensor:
        window = {"strides": strides, "padding": padding, "dilation_rate": dilation_rate}
        return _convolve(name, inputs, kernel, data_format, **window)

    return op


conv = _convolution("Conv")
depthwise_conv = _convolution("DepthwiseConv")


def separable_conv(
    inputs: Operand,
    depthwise_kernel: Operand,
    pointwise_kernel: Operand,
    strides: Sizes = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Sizes = 1,
) -> Tensor:
    spread = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(spread, pointwise_kernel, data_format=data_format)


def conv_transpose(
    inputs: Operand,
    kernel: Operand,
    strides: Sizes = 1,
    padding: str = "valid",
    output_padding: Sizes | None = None,
    data_format: str | None = None,
    dilation_rate: Sizes = 1,
) -> Tensor:
    window = {"strides": strides, "padding": padding, "dilation_rate": dilation_rate}
    return _convolve(
        "ConvTranspose", inputs, kernel, data_format, output_padding=output_padding, **window
    )


def _pooling(name: str) -> Callable[..., Tensor]:
    def op(
        inputs: Operand,
        pool_size: Sizes,
        strides: Sizes | None = None,
        padding: str = "valid",
        data_format: str | None = None,
    ) -> Tensor:
        return keras_op(
            name,
            convert_to_tensor(inputs),
            pool_size=pool_size,
            strides=pool_size if strides is None else strides,
            padding=padding,
            data_format=standardize_data_format(data_format),
        )

    return op


average_pool = _pooling("AveragePool")
max_pool = _pooling("MaxPool")


def _adaptive_pooling(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def op(inputs: Operand, output_size: Sizes, data_format: str | None = None) -> Tensor:
        y = convert_to_tensor(inputs)
        if y.ndim not in (3, 4, 5):
            raise Error(f"Adaptive pooling supports only 1D/2D/3D inputs, but got {y.shape}.")
        first = 1 if standardize_data_format(data_format) == "channels_last" else 2
        counts = np.broadcast_to(sizes(output_size), y.ndim - 2).tolist()
        for axis, count in enumerate(counts, first):
            size = y.shape[axis]
            if size % count == 0:
                y = reduce(y.reshape(*y.shape[:axis], count, -1, *y.shape[axis + 1 :]), axis + 1)
                continue
            windows = [slice(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
            y = knp.stack([reduce(y[(slice(None),) * axis + (w,)], axis) for w in windows], axis)
        return y

    return op


adaptive_average_pool = _adaptive_pooling(knp.mean)
adaptive_max_pool = _adaptive_pooling(knp.max)


def _patch_pixels(image: Sizes, *window: Sizes) -> tuple[np.ndarray, tuple[int, int], np.ndarray]:
    """Where each pixel of each patch lies in the flat padded image, whose shape and margins follow.

    The window is the kernel's size, its dilation, the padding and the stride.
    """
    size, kernel, dilation, padding, stride = (np.broadcast_to(x, 2) for x in (image, *window))
    padded = size + 2 * padding
    rows, columns = (
        np.arange(k)[:, None] * d + np.arange(0, n - (k - 1) * d, s)
        for n, k, d, s in zip(padded, kernel, dilation, stride)
    )
    pixels = rows[:, None, :, None] * padded[1] + columns[None, :, None, :]
    return pixels.reshape(kernel.prod(), -1), (padded[0], padded[1]), padding


def unfold(
    input: Operand, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    x = convert_to_tensor(input)
    pixels, _, margins = _patch_pixels(x.shape[2:], kernel_size, dilation, padding, stride)
    flat = knp.pad(x, [(0, 0), (0, 0), *zip(margins, margins)]).reshape(*x.shape[:2], -1)
    return knp.take(flat, pixels, 2).reshape(x.shape[0], -1, pixels.shape[1])


def fold(
    x: Operand,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    patches = convert_to_tensor(x)
    pixels, (height, width), (top, left) = _patch_pixels(
        output_size, kernel_size, dilation, padding, stride
    )
    terms = patches.reshape(patches.shape[0], -1, *pixels.shape).transpose(2, 3, 0, 1)
    zeros = knp.zeros((height * width, *terms.shape[2:]), patches.dtype)
    sums = combine_at(zeros, [pixels], terms, "add").reshape(height, width, *terms.shape[2:])
    return sums[top : height - top, left : width - left].transpose(2, 3, 0, 1)


def depth_to_space(x: Operand, block_size: int, data_format: str = "channels_last") -> Tensor:
    return keras_op("DepthToSpace", x, block_size=block_size, data_format=data_format)


def space_to_depth(x: Operand, block_size: int, data_format: str = "channels_last") -> Tensor:
    return keras_op("SpaceToDepth", x, block_size=block_size, data_format=data_format)
