"""A model of the backend, written as ONNX, runs on Kerf's C++ side."""

import tempfile
import unittest
from pathlib import Path

import kerf.keras

# isort: split
import keras
import numpy as np
from keras import layers, ops


class Mixing(layers.Layer):
    def build(self, shape):
        self.rate = self.add_weight((shape[-1],), "random_normal")

    def call(self, x):
        return ops.cumsum(ops.sin(x * self.rate), 1) / ops.shape(x)[1]


class Onnx(unittest.TestCase):
    def test_custom_layers_at_any_length(self):
        x = keras.Input((None, 4), name="steps")
        y = layers.BatchNormalization()(layers.Conv1D(6, 3, padding="same")(Mixing()(x)))
        y = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(
            layers.LayerNormalization()(y)
        )
        y = layers.GRU(5, return_sequences=True)(layers.MultiHeadAttention(2, 3)(y, y))
        model = keras.Model(x, layers.SimpleRNN(2)(y))
        path = Path(self.enterContext(tempfile.TemporaryDirectory()), "model.onnx")
        kerf.export(model, path)
        for operator in "Conv", "BatchNormalization", "LayerNormalization", "LSTM", "GRU", "RNN":
            self.assertIn(
                bytes([0x22, len(operator)]) + operator.encode(), path.read_bytes(), operator
            )
        for shape in (2, 5, 4), (1, 70, 4):
            steps = np.random.default_rng(0).normal(size=shape).astype("float32")
            got = kerf.load(path).predict({"steps": steps})
            np.testing.assert_allclose(got, model.predict(steps, verbose=0), 1e-4, 1e-6)
