"""The rarer layers and options. Where it takes training to show one, the case is trained."""

from typing import Any

import numpy as np
from conv import FIRST
from framework import L, keras
from recipe import Draw, Recipe, Shape, Tensor, Training, chain, fan
from sequence import STATE, STEPS, attend, cross, mha
from train import gradient, sgd

DORMANT = """AugMix CutMix MixUp RandAugment RandomColorDegeneration RandomColorJitter
    RandomElasticTransform RandomErasing RandomGaussianBlur RandomGrayscale RandomHue RandomInvert
    RandomPerspective RandomPosterization RandomSaturation RandomSharpness RandomShear
    Solarization"""


def dormant(name: str) -> Any:
    needed = {"RandomPosterization": 4}.get(name, 0.5)
    takes_factor = name.endswith(("Degeneration", "Hue", "Posterization", "Saturation", "ness"))
    return getattr(L, name)(*[needed] * takes_factor)


def ids(d: Draw, *shape: int) -> Tensor:
    return d.input(*shape, fill=lambda rng, full: rng.integers(0, d.vocab, full), dtype="int32")


def pixels(d: Draw) -> Tensor:
    return d.input(d.odd, d.even, 3, fill=lambda rng, s: rng.integers(0, 256, s), dtype="uint8")


def resizing_integers(d: Draw) -> Any:
    """Doubling has exact weights, so rounding errors do not decide which way a half goes."""
    x = pixels(d)
    doubled = L.Resizing(2 * x.shape[1], 2 * x.shape[2])
    return fan(x, L.Resizing(13, 16, "nearest"), doubled, L.CenterCrop(3, 4))


def on_boundaries(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rng.integers(-6, 7, shape) / 4


def reversible(d: Draw, **options: Any) -> Tensor:
    table = L.ReversibleEmbedding(d.vocab, d.f, **options)
    return table(L.Dense(d.f, "tanh")(table(d.tokens())), reverse=True)


def warps(d: Draw, make: Any) -> list[Tensor]:
    """Keras's draws are not Kerf's, so each factor is an interval of one number."""
    modes = [{"fill_mode": mode, "fill_value": 0.7} for mode in ("reflect", "wrap", "constant")]
    modes += [{"fill_mode": "nearest", "interpolation": "nearest"}]
    return fan(d.image(), *(make(**mode) for mode in modes))


def stacked_state(d: Draw) -> Tensor:
    rnn = L.RNN([L.GRUCell(d.f), L.SimpleRNNCell(d.c)], return_state=True)
    return keras.tree.flatten(rnn(d.series(), initial_state=[d.input(d.f), d.input(d.c)]))


def renorm(d: Draw) -> Training:
    clipping = {"rmin": 0.8, "rmax": 1.2, "dmax": 0.2}
    norms = [
        L.BatchNormalization(momentum=0.6, renorm=True, renorm_momentum=0.7, renorm_clipping=bounds)
        for bounds in (None, clipping)
    ]
    return Training(L.Add()(fan(L.Dense(d.f, "tanh")(d.series()), *norms)), sgd(d, 0.02))


def steps_apart(d: Draw) -> Training:
    norm = L.TimeDistributed(L.BatchNormalization(momentum=0.8))
    return Training(chain(d.image(), L.Dense(d.f), norm, L.Dense(2)), sgd(d))


def regularized(d: Draw) -> Training:
    l1, l2 = keras.regularizers.L1(0.01), keras.regularizers.L2(0.02)
    norm = keras.constraints.MaxNorm(0.7)
    y = chain(
        d.series(),
        L.GRU(d.f, recurrent_regularizer=l2, recurrent_constraint=norm, **STEPS),
        L.Bidirectional(L.LSTM(d.f, kernel_regularizer=l1, bias_regularizer=l2, **STEPS)),
        L.SimpleRNN(d.f, activity_regularizer=l1, **STEPS),
    )
    return Training(attend(mha(d, kernel_regularizer=l2, activity_regularizer=l1), y), sgd(d, 0.03))


def conv_lstms(d: Draw) -> list[Tensor]:
    return [
        L.ConvLSTM1D(d.f, d.k, dilation_rate=2, padding="same", go_backwards=True, **STEPS)(
            d.input(3, d.odd, d.c)
        ),
        L.ConvLSTM2D(d.f, 2, (1, 2), use_bias=False, **FIRST)(d.input(3, d.c, 4, d.odd)),
        L.Bidirectional(L.ConvLSTM3D(2, 2))(d.input(2, 3, d.k + 1, 3, d.c)),
    ]


CASES: dict[str, Recipe] = {
    "reversible_embedding": lambda d: [
        reversible(d),
        reversible(d, tie_weights=False, logit_soft_cap=1.5),
    ],
    "lora": lambda d: [
        L.Dense(d.f, lora_rank=2)(d.vector()),
        L.Conv1D(d.f, 2, lora_rank=2, lora_alpha=3)(d.series()),
        L.Embedding(d.vocab, d.f, lora_rank=2)(d.tokens()),
        L.EinsumDense("ab,bc->ac", d.f, lora_rank=2)(d.vector()),
    ],
    "pipeline": lambda d: L.Pipeline([L.Rescaling(3.0), L.RandomFlip(), L.CenterCrop(4, 5)])(
        d.image()
    ),
    "layer_norm_rms_scaling": lambda d: L.LayerNormalization(rms_scaling=True)(d.input(d.t, d.f)),
    "spectral_norm": lambda d: L.SpectralNormalization(L.Conv2D(d.f, 2))(d.image()),
    "renorm": renorm,
    "channels_first_1d": lambda d: fan(
        d.input(d.c, d.odd),
        L.Conv1D(d.f, d.k, padding="causal", **FIRST),
        L.Conv1DTranspose(d.f, d.k, 2, **FIRST),
        L.DepthwiseConv1D(d.k, **FIRST),
        L.SeparableConv1D(d.f, d.k, **FIRST),
        L.MaxPooling1D(2, **FIRST),
        L.GlobalAveragePooling1D(**FIRST),
        L.ZeroPadding1D((1, 2), **FIRST),
    ),
    "channels_first_3d": lambda d: fan(
        d.input(2 * d.c, 3, d.k + 1, 4),
        L.Conv3D(2 * d.f, 2, groups=2, **FIRST),
        L.Conv3DTranspose(2, 2, 2, **FIRST),
        L.AveragePooling3D(2, **FIRST),
        L.GlobalMaxPooling3D(**FIRST),
        L.UpSampling3D((1, 2, 1), **FIRST),
        L.Cropping3D((1, 0, 1), **FIRST),
        L.GroupNormalization(2, axis=1),
    ),
    "adaptive_pooling": gradient(
        lambda d: [
            *fan(d.signal(), L.AdaptiveMaxPooling1D(5), L.AdaptiveAveragePooling1D(5)),
            *fan(d.input(d.c, 6, 4), L.AdaptiveMaxPooling2D(2, **FIRST)),
            *fan(d.planes(), L.AdaptiveAveragePooling2D((4, 3), **FIRST)),
            *fan(d.volume(), L.AdaptiveMaxPooling3D(2), L.AdaptiveAveragePooling3D((1, 2, 3))),
        ]
    ),
    "resizing_filters": lambda d: fan(
        d.image(),
        *(L.Resizing(4, 17, name) for name in ("bicubic", "lanczos3", "lanczos5")),
        *(L.Resizing(3, 13, name, antialias=True) for name in ("bilinear", "bicubic", "lanczos3")),
        L.UpSampling2D((2, 3), interpolation="bicubic"),
    ),
    "resizing_aspect_ratio": gradient(
        lambda d: fan(
            d.image(),
            *(L.Resizing(*size, crop_to_aspect_ratio=True) for size in ((3, 9), (9, 4))),
            *(
                L.Resizing(*size, pad_to_aspect_ratio=True, fill_value=2)
                for size in ((3, 9), (9, 4))
            ),
            L.CenterCrop(14, 5),
        )
    ),
    "resizing_channels_first": lambda d: fan(
        d.planes(),
        L.Resizing(5, 14, **FIRST),
        L.CenterCrop(4, 5, **FIRST),
        L.UpSampling2D(2, interpolation="bilinear", **FIRST),
    ),
    "resizing_free_size": lambda d: fan(d.image(free=[0, 1]), L.Resizing(5, 6), L.CenterCrop(4, 5)),
    "resizing_integers": resizing_integers,
    "dormant_augmentations": lambda d: chain(
        d.input(d.odd, d.even, 3), L.Dense(3), *map(dormant, DORMANT.split())
    ),
    "random_translation": gradient(
        lambda d: warps(d, lambda **mode: L.RandomTranslation((0.33, 0.33), (-0.21, -0.21), **mode))
    ),
    "random_rotation": gradient(
        lambda d: warps(d, lambda **mode: L.RandomRotation((0.11, 0.11), **mode))
    ),
    "random_zoom": gradient(
        lambda d: [
            *warps(d, lambda **mode: L.RandomZoom((0.43, 0.43), (-0.27, -0.27), **mode)),
            L.RandomZoom((0.3, 0.3), **FIRST)(d.planes()),
        ]
    ),
    "random_brightness": gradient(
        lambda d: L.RandomBrightness((0.2, 0.2), value_range=(-1, 2))(d.image())
    ),
    "category_encoding": lambda d: [
        *fan(ids(d, d.t), *(L.CategoryEncoding(d.vocab, m) for m in ("one_hot", "multi_hot"))),
        L.CategoryEncoding(d.vocab, "one_hot")(ids(d, 1)),
        L.CategoryEncoding(d.vocab, "count")(ids(d, d.t)),
        L.CategoryEncoding(d.vocab, "count")(ids(d, d.t), count_weights=d.input(d.t)),
    ],
    "discretization": lambda d: fan(
        d.input(d.t, fill=on_boundaries),
        *(
            L.Discretization([-1, -0.3, 0, 0.5, 1.25], output_mode=mode)
            for mode in ("int", "one_hot", "multi_hot", "count")
        ),
    ),
    "attention_window_and_gate": gradient(
        lambda d: [
            attend(mha(d, sliding_window=2, use_gate=True), d.series()),
            attend(
                L.GroupQueryAttention(d.f, 4, 2, sliding_window=3, use_gate=True, use_bias=False),
                d.series(),
                use_causal_mask=True,
            ),
        ]
    ),
    "attention_axes": lambda d: [
        attend(mha(d, attention_axes=2, output_shape=(2, 3)), d.input(3, d.k, d.c)),
        *L.GroupQueryAttention(d.f, 4, 2)(*cross(d), return_attention_scores=True),
    ],
    "attention_scales": lambda d: [
        L.Attention(use_scale=True, score_mode="concat", dropout=0.2)(cross(d)),
        L.AdditiveAttention(use_scale=False)([d.embedded(), d.embedded()], use_causal_mask=True)[
            :, -1
        ]
        + d.input(1),
    ],
    "masked_group_query": lambda d: L.GlobalAveragePooling1D()(
        attend(L.GroupQueryAttention(d.f, 4, 2), d.embedded())
    ),
    "conv_lstm_ranks": conv_lstms,
    "stacked_cells_state": stacked_state,
    "masked_stacked_cells": gradient(
        lambda d: L.RNN([L.GRUCell(d.f), L.LSTMCell(d.f)], **STEPS)(d.embedded())
    ),
    "masked_bidirectional_state": lambda d: L.Bidirectional(L.GRU(d.f, **STATE), "sum")(d.masked()),
    "masked_last_output_zeroed": lambda d: fan(
        d.masked(),
        *(L.RNN(L.GRUCell(d.f), go_backwards=b, zero_output_for_mask=True) for b in (False, True)),
    ),
    "masked_time_distributed": lambda d: chain(
        d.embedded(), L.TimeDistributed(L.Dense(d.f)), L.GRU(d.f, use_bias=False)
    ),
    "masked_merges": lambda d: [
        L.GRU(d.f)(merge()([d.embedded(), d.embedded()]))
        for merge in (L.Multiply, L.Maximum, L.Average, L.Subtract)
    ],
    "time_distributed_rnn": gradient(
        lambda d: chain(d.input(3, d.t, d.c), L.TimeDistributed(L.LSTM(d.f)), L.GRU(d.f))
    ),
    "time_distributed_statistics": steps_apart,
    "recurrent_regularizers": regularized,
}
