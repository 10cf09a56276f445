"""Segments pictures with a U-Net, whose loss and metric are classes of its own."""

import kerf.keras  # isort: split

from typing import Any

import keras
import toy_data
from keras import layers, ops

BATCH_SIZE, EPOCHS = 16, 2
SIZE = 64


class DiceAndCrossentropy(keras.Loss):
    def call(self, truth: Any, guess: Any) -> Any:
        shared = ops.sum(truth * guess, axis=(1, 2, 3))
        dice = (2 * shared + 1) / (ops.sum(truth + guess, axis=(1, 2, 3)) + 1)
        return 1 - dice + ops.mean(ops.binary_crossentropy(truth, guess), axis=(1, 2, 3))


class Overlap(keras.Metric):
    def __init__(self) -> None:
        super().__init__(name="overlap")
        self.both = self.add_variable((), "zeros")
        self.either = self.add_variable((), "zeros")

    def update_state(self, truth: Any, guess: Any, sample_weight: Any = None) -> None:
        self.both.assign_add(ops.sum(truth * ops.round(guess)))
        self.either.assign_add(ops.sum(ops.maximum(truth, ops.round(guess))))

    def result(self) -> Any:
        return ops.divide_no_nan(self.both, self.either)


def block(x: Any, filters: int) -> Any:
    for _ in range(2):
        x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization()(x))
    return x


def build() -> keras.Model:
    images = keras.Input((SIZE, SIZE, 3), name="images")
    x, skips = images, []
    for filters in (16, 32):
        skips.append(block(x, filters))
        x = layers.MaxPooling2D(2)(skips[-1])
    x = block(x, 64)
    for skip in reversed(skips):
        filters = skip.shape[-1]
        x = block(layers.Concatenate()([layers.Conv2DTranspose(filters, 2, 2)(x), skip]), filters)
    model = keras.Model(images, layers.Conv2D(1, 1, activation="sigmoid")(x))
    model.compile("adam", DiceAndCrossentropy(), metrics=[Overlap()])
    return model


def data() -> tuple[Any, Any]:
    masks, _ = toy_data.silhouettes(1024, SIZE)
    return toy_data.photographed(masks), masks.astype("float32")


if __name__ == "__main__":
    model = build()
    model.fit(*data(), batch_size=BATCH_SIZE, epochs=EPOCHS)
    kerf.export(model, "libunet.so")
