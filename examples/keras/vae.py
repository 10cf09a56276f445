"""A variational autoencoder, whose sampling layer adds a loss of its own."""

import kerf.keras  # isort: split

from typing import Any

import keras
import toy_data
from keras import layers, ops

BATCH_SIZE, EPOCHS = 128, 3
SIZE, LATENT = 28, 8


class Sampling(layers.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.seeds = keras.random.SeedGenerator(1337)

    def call(self, mean: Any, log_variance: Any, training: bool = False) -> Any:
        divergence = (ops.square(mean) + ops.exp(log_variance) - 1 - log_variance) / 2
        self.add_loss(ops.mean(ops.sum(divergence, axis=1)))
        if not training:
            return mean
        noise = keras.random.normal(ops.shape(mean), seed=self.seeds)
        return mean + ops.exp(log_variance / 2) * noise


def reconstruction_loss(images: Any, copies: Any) -> Any:
    return ops.sum(keras.losses.binary_crossentropy(images, copies), axis=(1, 2))


def build() -> keras.Model:
    images = keras.Input((SIZE, SIZE, 1), name="images")
    x = layers.Conv2D(32, 3, 2, "same", activation="relu")(images)
    x = layers.Conv2D(64, 3, 2, "same", activation="relu")(x)
    x = layers.Dense(16, activation="relu")(layers.Flatten()(x))
    code = Sampling()(layers.Dense(LATENT)(x), layers.Dense(LATENT)(x))
    x = layers.Reshape((7, 7, 64))(layers.Dense(7 * 7 * 64, activation="relu")(code))
    x = layers.Conv2DTranspose(64, 3, 2, "same", activation="relu")(x)
    x = layers.Conv2DTranspose(32, 3, 2, "same", activation="relu")(x)
    model = keras.Model(images, layers.Conv2D(1, 3, padding="same", activation="sigmoid")(x))
    model.compile("adam", reconstruction_loss)
    return model


def data() -> tuple[Any, Any]:
    images = toy_data.silhouettes(4096, SIZE)[0].astype("float32")
    return images, images


if __name__ == "__main__":
    model = build()
    model.fit(*data(), batch_size=BATCH_SIZE, epochs=EPOCHS)
    kerf.export(model, "libvae.so")
