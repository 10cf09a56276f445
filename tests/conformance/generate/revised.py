"""What Keras 3.16 added, and what it changed. Its files keep those meanings."""

from typing import Any

import habits
import numpy as np
import train
from framework import L, keras
from recipe import Draw, Recipe, Shape, Tensor, Training, chain, fan

FOCAL = "SparseCategoricalFocalCrossentropy"


def stacked(d: Draw) -> list[Tensor]:
    """Only the first of each pair sees the mask."""
    firsts = [
        L.LSTM(d.f, return_sequences=True),
        L.Bidirectional(L.GRU(d.f, return_sequences=True)),
        L.TimeDistributed(L.Dense(d.f)),
    ]
    return [L.GRU(d.f)(x) for x in fan(d.embedded(), *firsts)]


def binding_flags(d: Draw) -> Training:
    x = L.BatchNormalization()(d.vector(), training=False)
    return Training(train.mlp(d, x=L.Dropout(0.5)(x, training=False)), train.sgd(d))


def unseen_keys(d: Draw) -> Tensor:
    """A query at the padded start of a sequence sees no key."""
    return L.Attention()([d.input(d.t, d.c + 1), d.embedded()], use_causal_mask=True)


def smoothed_axis(d: Draw) -> Training:
    def one_hot(rng: np.random.Generator, shape: Shape) -> np.ndarray:
        """Keras's backends agree on the gradient only if the targets sum to 1."""
        return train.one_hot(rng, (shape[0], shape[2], shape[1])).swapaxes(1, 2).copy()

    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.3, axis=1)
    return Training(L.Dense(d.t + 4)(d.series()), train.sgd(d), loss, [one_hot])


def sparsemax(d: Draw) -> list[Tensor]:
    """As an op, and as an activation by name, by function and of a cell's gates."""
    x = d.series()
    layers = [
        L.Activation("sparsemax"),
        L.Dense(d.f, keras.ops.sparsemax),
        L.LSTM(d.f, recurrent_activation="sparsemax"),
    ]
    return [keras.ops.sparsemax(x, axis=1), *fan(x, *layers)]


def adjusted_r2(d: Draw) -> Training:
    """Keras cannot trace this metric."""
    options = {"metrics": [keras.metrics.R2Score(num_regressors=2)], "run_eagerly": True}
    return Training(train.mlp(d), train.sgd(d, 0.5), options=options)


def sequential(d: Draw) -> Any:
    return keras.Sequential([d.vector(), L.Dense(d.f, keras.ops.gelu), L.Dense(d.c)])


def focal_axis(d: Draw) -> Training:
    """The steps are the classes, and each has its own alpha."""

    def labels(rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return rng.integers(0, shape[1], (shape[0], shape[2]), np.int32)

    y = L.Dense(d.t + 4)(d.series())
    alpha = [0.5 + i / 4 for i in range(y.shape[1])]
    loss = getattr(keras.losses, FOCAL)(alpha, gamma=0.5, from_logits=True, axis=1)
    return Training(y, train.sgd(d), loss, [labels])


def ternary(**options: Any) -> Recipe:
    return train.gradient(lambda d: L.TernaryDense(d.f, **options)(d.series()))


CASES: dict[str, Recipe] = {
    "stacked": stacked,
    "pooling_after_attention": habits.pooling_after_attention,
    "token_loss_after_rnn": lambda d: train.tagger(
        d, chain(d.embedded(), L.GRU(d.f, return_sequences=True))
    ),
    "binding_flags": binding_flags,
    "unseen_keys": unseen_keys,
    "sequential": sequential,
    "top_k": lambda d: list(keras.ops.top_k(d.wide(), 3)),
    "sparse": train.loss(habits.SPARSE, "softmax", train.labels),
    "sparse_smoothed": train.loss(habits.SPARSE, "softmax", train.labels, label_smoothing=0.2),
    "sparse_focal": train.loss(FOCAL, "softmax", train.labels),
    "sparse_focal_void": train.loss(FOCAL, "softmax", train.labels_with_void, ignore_class=-1),
    "sparse_focal_axis": focal_axis,
    "ternary": ternary(activation="tanh"),
    "ternary_threshold": ternary(threshold=0.3, use_bias=False),
    "mosaic": lambda d: chain(d.input(d.odd, d.even, 3), L.Dense(3), L.Mosaic()),
    "smoothed_axis": smoothed_axis,
    "sparsemax": sparsemax,
    "tversky": habits.CASES["tversky"],
    "r2_score": adjusted_r2,
}
