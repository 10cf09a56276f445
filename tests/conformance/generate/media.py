"""Spectrograms, augmentations whose draws are fixed, LoRA, and the rarer losses."""

from typing import Any

import numpy as np
import train
from framework import L, keras
from recipe import Draw, Recipe, Tensor, Training, chain, fan


def photo(d: Draw, top: float = 255) -> Tensor:
    return d.input(d.odd, d.even, 3, fill=lambda rng, s: rng.integers(20, 200, s) * (top / 255))


def augmented(x: Tensor, *layers: Any) -> list[Tensor]:
    return [layer(x, training=True) for layer in layers]


def always(value: float) -> tuple[float, float]:
    return value, value


def lora(d: Draw) -> Tensor:
    x = chain(d.tokens(), L.Embedding(d.vocab, d.c, lora_rank=2), L.Conv1D(d.f, 2, lora_rank=2))
    return L.EinsumDense("abc,cde->abde", (None, 2, 3), lora_rank=2, lora_alpha=5)(x)


def circle(d: Draw) -> Training:
    y = chain(d.vector(), L.Dense(d.f), L.UnitNormalization())
    loss = keras.losses.Circle(gamma=4, margin=0.3)
    return Training(y, train.sgd(d, 0.1), loss, [lambda rng, shape: np.arange(shape[0]) % 3 // 2])


def stft(**options: Any) -> Any:
    return L.STFTSpectrogram(frame_length=12, frame_step=5, **options)


MODES = "log", "magnitude", "psd", "real", "imag", "angle", "stft"

CASES: dict[str, Recipe] = {
    "mel": lambda d: fan(
        d.input(300 + d.t, free=[0]),
        L.MelSpectrogram(64, 20, num_mel_bins=d.even, top_db=25),
        L.MelSpectrogram(100, 33, 61, "hamming", 8000, 7, 100, 3000, ref_power=3),
    ),
    "mel_linear": lambda d: fan(
        d.input(200 + d.t),
        L.MelSpectrogram(32, 16, num_mel_bins=5, power_to_db=False),
        L.MelSpectrogram(45, 9, window=None, num_mel_bins=6, power_to_db=False, mag_exp=1),
    ),
    "stft_modes": lambda d: fan(d.input(40 + d.t, 2), *(stft(mode=mode) for mode in MODES)),
    "stft_layouts": lambda d: [
        *fan(
            d.input(40, d.c, free=[0]), stft(padding="same"), stft(expand_dims=True, fft_length=32)
        ),
        *fan(
            d.input(d.c, 43),
            stft(mode="stft", data_format="channels_first"),
            stft(mode="psd", data_format="channels_first", expand_dims=True, window="bartlett"),
        ),
    ],
    "stft_trained": lambda d: Training(
        chain(d.input(40, 1), stft(mode="magnitude"), L.GRU(d.f)), train.sgd(d, 0.3)
    ),
    "auto_contrast": lambda d: [L.AutoContrast()(photo(d)), L.AutoContrast((0, 1))(photo(d, 1))],
    "colours": lambda d: augmented(
        photo(d),
        L.RandomColorDegeneration(always(0.4)),
        L.RandomGrayscale(1.0),
        L.RandomHue(always(1.0)),
        L.RandomInvert(always(1.0)),
        L.RandomPosterization((3, 3)),
        L.RandomSaturation(always(0.3)),
        L.RandomColorJitter(brightness_factor=always(0.1), saturation_factor=always(0.4)),
        L.Solarization(),
    ),
    "neighbourhoods": lambda d: augmented(
        photo(d, 1),
        L.RandomSharpness(always(0.8), (0, 1)),
        L.RandomGaussianBlur(always(1.0), 5, always(0.9), (0, 1)),
        L.RandomErasing(always(1.0), always(0.0), 0.5, (0, 1)),
        L.RandomPerspective(always(1.0), 0.0),
    ),
    "lora": lora,
    "circle": circle,
    "generalized_crossentropy": train.loss(
        "CategoricalGeneralizedCrossEntropy", "softmax", train.labels, 1, q=0.7
    ),
}
