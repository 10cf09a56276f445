"""The breadth of keras.ops in a saved graph. A case has one output for each operation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from framework import L, keras
from recipe import Draw, Recipe, Tensor, Training

K = keras.ops
INF = float("inf")


def series(body: Callable[[Tensor, Tensor], Any]) -> Recipe:
    """A case made of `body(x, y)`, where both are (batch, time, features)."""
    return lambda d: body(d.input(d.t, d.even), d.input(d.t, d.even))


def each(names: str, *operands: Any, **options: Any) -> list[Tensor]:
    return [getattr(K, name)(*operands, **options) for name in names.split()]


def inverse_functions(x: Tensor, y: Tensor) -> list[Tensor]:
    return [
        *each("arcsin arccos arctanh", 0.95 * K.tanh(x)),
        *each("arctan arcsinh", 5 * x),
        K.arccosh(1.1 + y * y),
        K.arctan2(x, y),
    ]


def inverse_gradients(d: Draw) -> Training:
    x, y = (L.Dense(d.f)(d.vector()) for _ in range(2))
    terms = [*inverse_functions(x, y), K.sort(x), K.cumprod(K.tanh(y), -1), K.logaddexp(x, y)]
    return Training(K.concatenate(terms, -1), keras.optimizers.SGD(0.05 * d.boost))


def not_finite(x: Tensor, y: Tensor) -> list[Tensor]:
    holed = K.where(y > 0.8, float("nan"), x)
    spiked = K.where(y < -0.8, x * INF, holed)
    return [
        *each("isinf isposinf isneginf", spiked),
        K.nan_to_num(spiked, 1.0, 2.0, -3.0),
        *each("nansum nanmean", holed, axis=2),
        *each("fmax fmin", holed, y),
        K.argsort(holed),
    ]


def attention(d: Draw) -> list[Tensor]:
    query, key, value = d.input(d.t, 4, d.f), d.input(d.odd, 2, d.f), d.input(d.odd, 2, d.f)
    bias = d.input(4, d.t, d.odd)
    return [
        K.dot_product_attention(query, key, value),
        K.dot_product_attention(query, key, value, bias=bias, mask=bias > -1, scale=0.7),
        K.dot_product_attention(query, query, -query, is_causal=True),
    ]


def normalisation(x: Tensor, y: Tensor) -> list[Tensor]:
    ramp = np.linspace(0.5, 1.5, x.shape[1], dtype="float32")
    return [
        K.normalize(x, 1, order=3),
        *K.moments(x, [1], keepdims=True),
        K.batch_normalization(x, -ramp, ramp, 1, offset=ramp, scale=2 * ramp),
        K.layer_normalization(x, ramp, -ramp, axis=1, epsilon=0.1),
        K.rms_normalization(x, y, epsilon=0.1),
    ]


def images(d: Draw) -> list[Tensor]:
    x, planes = d.input(d.odd, d.even, 3), d.input(8, 4, 6)
    depthwise = np.linspace(-1, 1, 24, dtype="float32").reshape(2, 2, 3, 2)
    return [
        K.image.rgb_to_grayscale(x),
        K.image.resize(x, (5, 13), antialias=True),
        K.image.extract_patches(x, 3),
        K.image.extract_patches(x, (2, 3), 1, 2, "same"),
        K.image.pad_images(x, 1, right_padding=2, target_height=14, target_width=15),
        K.image.crop_images(x, 1, right_cropping=2, target_height=4, target_width=5),
        K.separable_conv(x, depthwise, depthwise.reshape(1, 1, 6, 4), 2, "same"),
        K.depth_to_space(planes, 2, "channels_first"),
        K.space_to_depth(planes, 2, "channels_first"),
        K.depth_to_space(K.space_to_depth(planes, 2)[..., ::-1], 2),
    ]


def indexing(d: Draw) -> list[Tensor]:
    x, ids = d.input(d.t, d.even), d.tokens()
    return [
        K.slice(x, [0, 1, 2], [-1, 3, -1]),
        *each("tril triu diff", x, 1),
        K.diagonal(x, -1, 2, 1),
        K.trace(x, 2, 1, 2),
        K.extract_sequences(x, 3, 2),
        K.multi_hot(ids, d.vocab),
        K.digitize(x, np.array([-1, 0, 0.5], "float32")),
    ]


def inputs_by_keyword(d: Draw) -> Tensor:
    x = L.Dense(d.f)(inputs=d.series())
    return L.MultiHeadAttention(d.heads, d.k)(value=d.series(), query=x)


CASES: dict[str, Recipe] = {
    "unary": series(
        lambda x, y: [
            *each("sinh cosh sinc cbrt exp2 erfc deg2rad rad2deg fabs trunc copy", 2 * x),
            *each("log2 log10", abs(y) + 0.1),
            K.tan(K.tanh(x)),
            K.round(x, 1),
            K.full_like(x, 3) + K.convert_to_tensor(y),
        ]
    ),
    "binary": series(
        lambda x, y: [
            *each("hypot logaddexp logaddexp2", x, y),
            K.fmod(5 * x, K.round(y) + 0.5),
            K.heaviside(K.round(x), y),
            K.isclose(x, y, 0.3, 0.2),
        ]
    ),
    "inverse_functions": series(inverse_functions),
    "inverse_gradients": inverse_gradients,
    "not_finite": series(not_finite),
    "reductions": series(
        lambda x, y: [
            *each("ptp cumprod median", x, axis=1),
            K.median(x, (2, 1), keepdims=True),
            K.count_nonzero(K.relu(x), 1),
            K.average(x, 1, abs(y)),
            K.average(x, 1, np.arange(x.shape[1], dtype="float32")),
            K.max(x, 1, initial=1.0),
        ]
    ),
    "sorting": series(
        lambda x, y: [
            *each("sort argsort", K.round(2 * x), axis=1),
            *K.top_k(K.round(2 * abs(y)), 3),
        ]
    ),
    "products": series(
        lambda x, y: [
            K.tensordot(x, np.arange(2.0 * x.shape[1], dtype="float32").reshape(2, -1), [[1], [1]]),
            K.tensordot(x, np.ones((*x.shape[1:], 2), "float32")),
            K.dot(x, np.arange(2.0 * x.shape[2], dtype="float32").reshape(-1, 2)),
            K.inner(x, np.arange(x.shape[2], dtype="float32")),
            K.outer(y[:, 0, 0], x[:, 0, 0]),
        ]
    ),
    "rearranging": series(
        lambda x, y: [
            K.roll(x, (2, -11), (1, 2)),
            K.roll(x, 3),
            K.moveaxis(x[..., None], (1, 3), (2, 1)),
            K.fliplr(x),
            *each("hstack dstack", [x, y]),
            K.append(x, y, 2),
            *(K.pad(x, ((0, 0), (2, 1), (0, 3)), mode) for mode in ("reflect", "symmetric")),
        ]
    ),
    "indexing": indexing,
    "activations": series(
        lambda x, _: [
            *each("sparse_sigmoid sparse_plus tanh_shrink hard_tanh", 2 * x),
            *each("soft_shrink hard_shrink", x, 0.3),
            K.squareplus(x, 2),
            K.sparsemax(x, 1),
        ]
    ),
    "normalisation": series(normalisation),
    "attention": attention,
    "images": images,
    "inputs_by_keyword": inputs_by_keyword,
}
