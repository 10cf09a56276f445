"""Predicts ratings from embeddings of users and films, in a subclassed model."""

import kerf.keras  # isort: split

from typing import Any

import keras
import toy_data
from keras import layers, ops

BATCH_SIZE, EPOCHS = 64, 5
USERS, FILMS, WIDTH = 600, 2000, 32


class Recommender(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        decay = keras.regularizers.L2(1e-6)
        self.users = layers.Embedding(USERS, WIDTH, "he_normal", decay)
        self.films = layers.Embedding(FILMS, WIDTH, "he_normal", decay)
        self.user_biases = layers.Embedding(USERS, 1)
        self.film_biases = layers.Embedding(FILMS, 1)

    def call(self, pairs: Any) -> Any:
        user, film = pairs[:, 0], pairs[:, 1]
        match = ops.sum(self.users(user) * self.films(film), axis=1, keepdims=True)
        return ops.sigmoid(match + self.user_biases(user) + self.film_biases(film))


def build() -> keras.Model:
    model = Recommender()
    model.compile("adam", "binary_crossentropy", metrics=["mean_absolute_error"])
    return model


def data() -> tuple[Any, Any]:
    return toy_data.ratings(102400, USERS, FILMS)


if __name__ == "__main__":
    model = build()
    model.fit(*data(), batch_size=BATCH_SIZE, epochs=EPOCHS)
    kerf.export(model, "librecommender.so")
