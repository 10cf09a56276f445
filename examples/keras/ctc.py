"""Reads words from pictures with convolutions, an LSTM each way and a CTC loss."""

import kerf.keras  # isort: split

from typing import Any

import keras
import toy_data
from keras import layers, ops

BATCH_SIZE, EPOCHS = 16, 4
LETTERS, ALPHABET = 6, 20


def ctc_loss(words: Any, logits: Any) -> Any:
    batch, steps, _ = ops.shape(logits)
    lengths = ops.count_nonzero(words, axis=1), ops.full((batch,), steps, "int32")
    return ops.ctc_loss(ops.cast(words, "int32"), logits, *lengths)


def build() -> keras.Model:
    pictures = keras.Input((16 * LETTERS, 16, 1), name="pictures")
    x = pictures
    for filters in (16, 32):
        x = layers.MaxPooling2D(2)(layers.Conv2D(filters, 3, padding="same", activation="relu")(x))
    x = layers.Dense(64, activation="relu")(layers.Reshape((4 * LETTERS, -1))(x))
    x = layers.Bidirectional(layers.LSTM(64, return_sequences=True))(layers.Dropout(0.2)(x))
    model = keras.Model(pictures, layers.Dense(1 + ALPHABET)(x))
    model.compile(keras.optimizers.Adam(3e-3), ctc_loss)
    return model


def data() -> tuple[Any, Any]:
    return toy_data.written_words(4096, LETTERS, ALPHABET)


if __name__ == "__main__":
    model = build()
    model.fit(*data(), batch_size=BATCH_SIZE, epochs=EPOCHS)
    kerf.export(model, "libctc.so")
