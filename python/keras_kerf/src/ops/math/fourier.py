"""Fourier transforms. A complex tensor is a pair: its real and its imaginary part."""

from typing import Any

import numpy as np
from kerf import Error, _core

from ... import dtypes
from ...operands import Operand, as_float, cast, convert_to_tensor, keras_op, tensors_of
from ...tensor import Tensor
from .. import numpy as knp
from ..indexing import combine_at

Complex = tuple[Tensor, Tensor]


def _parts(x: Any) -> Complex:
    if not isinstance(x, tuple | list) or len(x) != 2:
        raise Error("Input `x` should be a tuple of two tensors - real and imaginary.")
    real, imaginary = map(convert_to_tensor, x)
    if real.shape != imaginary.shape:
        raise Error(
            "Both the real and imaginary parts should have the same shape, but they have "
            f"{real.shape} and {imaginary.shape}."
        )
    if not (dtypes.is_float(real.dtype_name) and dtypes.is_float(imaginary.dtype_name)):
        raise Error("At least one tensor in input `x` is not of type float. Cast it.")
    return real, imaginary


def _get_complex_tensor_from_tuple(x: Any) -> Tensor:
    _parts(x)
    raise Error("Kerf has no complex tensors. Keep the real and the imaginary part as a pair.")


def _pad_last(x: Tensor, before: int, after: int, mode: str = "constant") -> Tensor:
    return knp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)], mode)


def _resized(x: Tensor, length: int) -> Tensor:
    return _pad_last(x[..., :length], 0, max(length - x.shape[-1], 0))


def rfft(x: Operand, fft_length: int | None = None) -> Complex:
    signal = as_float(x)
    real, imaginary = tensors_of(
        _core.rfft(_resized(signal, fft_length or signal.shape[-1]).handle)
    )
    return real, imaginary


def irfft(x: Any, fft_length: int | None = None) -> Tensor:
    parts = _parts(x)
    length = fft_length or 2 * (parts[0].shape[-1] - 1)
    real, imaginary = (_resized(part, length // 2 + 1) for part in parts)
    return Tensor(_core.irfft(real.handle, imaginary.handle, length))


def _all_bins(signal: Tensor) -> Complex:
    """The upper half of a real signal's spectrum is the conjugate of the lower."""
    real, imaginary = rfft(signal)
    mirrored = slice(1, (signal.shape[-1] + 1) // 2)
    return (
        knp.concatenate([real, knp.flip(real[..., mirrored], -1)], -1),
        knp.concatenate([imaginary, -knp.flip(imaginary[..., mirrored], -1)], -1),
    )


def fft(x: Any) -> Complex:
    (a, b), (c, d) = map(_all_bins, _parts(x))
    return a - d, b + c


def fft2(x: Any) -> Complex:
    for _ in range(2):
        x = [knp.swapaxes(part, -1, -2) for part in fft(x)]
    return x[0], x[1]


def ifft2(x: Any) -> Complex:
    imaginary, real = fft2(_parts(x)[::-1])  # Swapping the parts conjugates, but for a factor i.
    count = real.shape[-1] * real.shape[-2]
    return real / count, imaginary / count


def extract_sequences(x: Operand, sequence_length: int, sequence_stride: int) -> Tensor:
    return keras_op(
        "ExtractSequences", x, sequence_length=sequence_length, sequence_stride=sequence_stride
    )


def _window(window: Any, length: int, fft_length: int, dtype: Any) -> Tensor:
    if fft_length < length:
        raise Error(f"`fft_length` must equal or larger than `sequence_length`, which is {length}.")
    if window is None:
        return knp.ones(fft_length, dtype)
    if isinstance(window, str):
        if window not in ("hann", "hamming"):
            raise Error(
                f"If a string is passed to `window`, it must be hann or hamming, not {window!r}."
            )
        window = (np.hanning if window == "hann" else np.hamming)(length + 1)[:-1]  # Periodic.
    weights = cast(window, dtype)
    if weights.shape != (length,):
        raise Error(
            f"The shape of `window` must be equal to [sequence_length], but it is {weights.shape}."
        )
    margin = fft_length - length
    return _pad_last(weights, margin // 2, margin - margin // 2)


def stft(
    x: Operand,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any = "hann",
    center: bool = True,
) -> Complex:
    signal = convert_to_tensor(x)
    if signal.dtype_name not in ("float32", "float64"):
        raise TypeError(f"Invalid input type. Expected `float32` or `float64`, not {signal.dtype}.")
    weights = _window(window, sequence_length, fft_length, signal.dtype)
    if center:
        signal = _pad_last(signal, fft_length // 2, fft_length // 2, "reflect")
    return rfft(extract_sequences(signal, fft_length, sequence_stride) * weights)


def _overlap_add(frames: Tensor, stride: int) -> Tensor:
    *batch, count, width = frames.shape
    times = knp.arange(count)[:, None] * stride + knp.arange(width)
    silence = knp.zeros((width + stride * (count - 1), *batch), frames.dtype)
    sums = combine_at(silence, [times], knp.moveaxis(frames, (-2, -1), (0, 1)), "add")
    return knp.moveaxis(sums, 0, -1)


def istft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = "hann",
    center: bool = True,
) -> Tensor:
    frames = irfft(x, fft_length)
    if frames.ndim < 2:
        raise Error("Input `x` must have at least 2 dimensions: the frames and the bins.")
    weights = _window(window, sequence_length, fft_length, frames.dtype)
    signal = _overlap_add(frames * weights, sequence_stride)
    if window is not None:
        gain = _overlap_add(knp.broadcast_to(weights**2, frames.shape[-2:]), sequence_stride)
        signal /= knp.where(gain > 1e-10, gain, 1)
    start = fft_length // 2 if center else 0
    return signal[..., start : signal.shape[-1] - start if length is None else start + length]
