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

    def test_constants_and_frozen_weights_do_not_train_from_the_file(self):
        x = keras.Input((3, 12))
        y = layers.Normalization(mean=np.arange(12.0), variance=np.arange(1.0, 13))(x)
        y = layers.GRU(12, trainable=False)(y * np.linspace(1, 2, 12, dtype="float32"))
        frozen = layers.Dense(12)
        model = keras.Model(x, layers.Dense(1, use_bias=False)(frozen(y)))
        frozen.trainable = False
        path = Path(self.enterContext(tempfile.TemporaryDirectory()), "model.onnx")
        kerf.export(model, path)
        tuned, steps = kerf.load(path), np.ones((4, 3, 12), "float32")
        for each in model, tuned:
            each.compile(keras.optimizers.SGD(0.1), "mse")
            each.fit(steps, np.full((4, 1), 5.0), epochs=2, verbose=0)
        np.testing.assert_allclose(tuned.predict(steps), model.predict(steps, verbose=0), 1e-5)
