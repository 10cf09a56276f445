"""Classifies pictures with a vision transformer, which reads them as patches."""

import kerf.keras  # isort: split

from typing import Any

import keras
import toy_data
from keras import layers, ops

BATCH_SIZE, EPOCHS = 64, 4
SIZE, PATCH, WIDTH, DEPTH = 32, 4, 64, 2


class Patches(layers.Layer):
    def call(self, images: Any) -> Any:
        patches = ops.image.extract_patches(images, PATCH)
        batch, rows, columns, values = ops.shape(patches)
        return ops.reshape(patches, (batch, rows * columns, values))


class WithClassToken(layers.Layer):
    """Puts a learnt token first, and adds a learnt vector to each position."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.token = self.add_weight((1, 1, WIDTH), "zeros")
        self.positions = self.add_weight((shape[1] + 1, WIDTH), "random_normal")

    def call(self, x: Any) -> Any:
        tokens = ops.broadcast_to(self.token, (ops.shape(x)[0], 1, WIDTH))
        return ops.concatenate([tokens, x], axis=1) + self.positions


def build() -> keras.Model:
    images = keras.Input((SIZE, SIZE, 3), name="images")
    x = WithClassToken()(layers.Dense(WIDTH)(Patches()(images)))
    for _ in range(DEPTH):
        normal = layers.LayerNormalization(epsilon=1e-6)(x)
        x += layers.MultiHeadAttention(4, WIDTH // 4)(normal, normal)
        normal = layers.LayerNormalization(epsilon=1e-6)(x)
        x += layers.Dense(WIDTH)(layers.Dense(2 * WIDTH, activation=ops.gelu)(normal))
    logits = layers.Dense(len(toy_data.SHAPES))(layers.LayerNormalization()(x[:, 0]))
    model = keras.Model(images, logits)
    model.compile(
        keras.optimizers.AdamW(1e-3, weight_decay=1e-4),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy", keras.metrics.SparseTopKCategoricalAccuracy(2, name="top_2")],
    )
    return model


def data() -> tuple[Any, Any]:
    masks, labels = toy_data.silhouettes(4096, SIZE)
    return toy_data.photographed(masks), labels


if __name__ == "__main__":
    model = build()
    model.fit(*data(), batch_size=BATCH_SIZE, epochs=EPOCHS)
    kerf.export(model, "libvision_transformer.so")
