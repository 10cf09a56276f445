"""Classifies padded sequences with a transformer made of custom layers."""

import kerf.keras  # isort: split

from typing import Any

import keras
import toy_data
from keras import layers, ops

BATCH_SIZE, EPOCHS = 32, 3
LENGTH, VOCABULARY, WIDTH = 64, 2000, 64


class TokenAndPositionEmbedding(layers.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = layers.Embedding(VOCABULARY, WIDTH)
        self.positions = layers.Embedding(LENGTH, WIDTH)

    def call(self, ids: Any) -> Any:
        return self.tokens(ids) + self.positions(ops.arange(ops.shape(ids)[-1]))

    def compute_mask(self, ids: Any, mask: Any = None) -> Any:
        return ops.not_equal(ids, 0)


class TransformerBlock(layers.Layer):
    def __init__(self, heads: int = 4) -> None:
        super().__init__()
        self.supports_masking = True
        self.attention = layers.MultiHeadAttention(heads, WIDTH // heads)
        self.expand = layers.Dense(2 * WIDTH, activation="relu")
        self.contract = layers.Dense(WIDTH)
        self.norms = [layers.LayerNormalization(epsilon=1e-6) for _ in range(2)]
        self.dropout = layers.Dropout(0.1)

    def call(self, x: Any) -> Any:
        x = self.norms[0](x + self.dropout(self.attention(x, x)))
        return self.norms[1](x + self.dropout(self.contract(self.expand(x))))


def build() -> keras.Model:
    ids = keras.Input((LENGTH,), dtype="int32", name="ids")
    x = TransformerBlock()(TokenAndPositionEmbedding()(ids))
    x = layers.Dense(32, activation="relu")(layers.GlobalAveragePooling1D()(x))
    model = keras.Model(ids, layers.Dense(2, activation="softmax")(x))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def data() -> tuple[Any, Any]:
    return toy_data.token_sequences(8192, LENGTH, VOCABULARY)


if __name__ == "__main__":
    model = build()
    model.fit(*data(), batch_size=BATCH_SIZE, epochs=EPOCHS)
    kerf.export(model, "libtext_transformer.so")
