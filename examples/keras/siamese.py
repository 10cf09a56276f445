"""A Siamese network: one shared tower, a Lambda for the distance, and a contrastive loss."""

import kerf.keras  # isort: split

from typing import Any

import keras
import toy_data
from keras import layers, ops

BATCH_SIZE, EPOCHS = 32, 4
SIZE = 28


def distance(pair: list[Any]) -> Any:
    squares = ops.sum(ops.square(pair[0] - pair[1]), axis=1, keepdims=True)
    return ops.sqrt(ops.maximum(squares, keras.config.epsilon()))


def contrastive_loss(differ: Any, gap: Any) -> Any:
    return ops.mean((1 - differ) * ops.square(gap) + differ * ops.square(ops.relu(1 - gap)))


def build() -> keras.Model:
    tower = keras.Sequential(
        [
            keras.Input((SIZE, SIZE, 1)),
            layers.BatchNormalization(),
            layers.Conv2D(16, 5, activation="tanh"),
            layers.AveragePooling2D(2),
            layers.Conv2D(32, 5, activation="tanh"),
            layers.AveragePooling2D(2),
            layers.Flatten(),
            layers.BatchNormalization(),
            layers.Dense(10, activation="tanh"),
        ]
    )
    pair = [keras.Input((SIZE, SIZE, 1), name=name) for name in ("left", "right")]
    model = keras.Model(pair, layers.Lambda(distance)([tower(image) for image in pair]))
    model.compile("rmsprop", contrastive_loss, metrics=["binary_accuracy"])
    return model


def data() -> tuple[Any, Any]:
    masks, labels = toy_data.silhouettes(16384, SIZE)
    images = masks.astype("float32")
    return [images[0::2], images[1::2]], (labels[0::2, None] != labels[1::2, None]).astype(
        "float32"
    )


if __name__ == "__main__":
    model = build()
    model.fit(*data(), batch_size=BATCH_SIZE, epochs=EPOCHS)
    kerf.export(model, "libsiamese.so")
