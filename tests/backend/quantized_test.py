"""Keras's quantized and mixed-precision models: on the backend, and from their files."""

import tempfile
import unittest
from pathlib import Path

import kerf.keras

# isort: split
import keras
import numpy as np
from keras import layers, quantizers

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(6, 160)).astype("float32")


def dense(**options):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((160,)), layers.Dense(48, name="dense", **options)])


def kernel_of(layer, mode):
    """By NumPy, from what the layer stores."""
    codes, scale = layer._kernel.numpy(), layer.kernel_scale.numpy()
    if mode == "int8":
        return codes / scale
    codes = np.stack([codes << 4 >> 4, codes >> 4], -1).reshape(160, 48)
    groups = np.arange(160) // 128
    return (codes - layer.kernel_zero.numpy()[groups].astype(float)) * scale[groups]


class Quantized(unittest.TestCase):
    def test_int8_multiplies_integers(self):
        model = dense()
        model.quantize("int8")
        scale = 127 / (abs(X).max(1, keepdims=True) + 1e-7)
        want = np.round(X * scale) @ kernel_of(model.layers[0], "int8") / scale
        np.testing.assert_allclose(model.predict(X, verbose=0), want, atol=1e-5)
        self.assertRegex(kerf.ir(model, X), r" = dot .* : i32\[6,48\]")

    def test_int4_stays_packed(self):
        model = dense()
        model.quantize("int4")
        want = X @ kernel_of(model.layers[0], "int4")
        np.testing.assert_allclose(model.predict(X, verbose=0), want, atol=1e-5)
        self.assertRegex(kerf.ir(model, X), r"prepare.*i32\[20,48\]")

    def test_a_tied_embedding_stays_packed_in_reverse(self):
        table, x = layers.ReversibleEmbedding(48, 160), keras.Input((160,))
        table.build((1,))
        model = keras.Model(x, table(x, reverse=True))
        model.quantize("int4")
        self.assertRegex(kerf.ir(model, X), r"prepare.*i32\[20,48\]")

    def test_files_give_what_keras_computes(self):
        path = Path(self.enterContext(tempfile.TemporaryDirectory()), "model.keras")
        int4, rounds = quantizers.Int4QuantizationConfig, quantizers.AbsMaxQuantizer()
        for config in int4(), int4(block_size=8), int4(block_size=-1), int4(None, rounds, None):
            ids = keras.Input((5,), dtype="int32")
            tables = [
                layers.ReversibleEmbedding(31, 21, tie_weights=tied) for tied in (True, False)
            ]
            x = layers.Embedding(31, 21)(ids) + tables[0](ids) + tables[1](ids)
            x = layers.EinsumDense("abc,cde->abde", (5, 3, 7), bias_axes="de")(x)
            x = layers.Dense(21)(layers.EinsumDense("abcd,cde->abe", (5, 16))(x))
            model = keras.Model(ids, [table(x, reverse=True) for table in tables])
            model.quantize(config=config)
            model.save(path)
            tokens = RANDOM.integers(0, 31, (4, 5))
            want = model.predict(tokens, verbose=0)
            loaded = kerf.load(path)
            np.testing.assert_allclose(loaded.predict(tokens), want, atol=1e-6)
            loaded.save(path)
            np.testing.assert_allclose(
                keras.saving.load_model(path).predict(tokens, verbose=0), want, atol=1e-6
            )

    def test_lora_trains_over_the_codes(self):
        for mode in "int8", "int4":
            model = dense(use_bias=False)
            model.quantize(mode)
            layer = model.layers[0]
            layer.enable_lora(4)
            codes, a = layer._kernel.numpy(), layer.lora_kernel_a.numpy()
            model.compile(keras.optimizers.SGD(1.0), "mse")
            y = model.predict(X, verbose=0)
            model.train_on_batch(X, 0 * y)
            np.testing.assert_allclose(
                layer.lora_kernel_b.numpy(), -(X @ a).T @ y * 2 / y.size, atol=1e-6
            )
            np.testing.assert_array_equal(layer._kernel.numpy(), codes)

    def test_gptq_and_awq_lose_what_they_do_on_jax(self):
        tokens = np.random.default_rng(0).integers(0, 31, (16, 8))
        for config, options, error_on_jax in (
            (quantizers.GPTQConfig, {}, 0.0475485),
            (quantizers.GPTQConfig, {"activation_order": True, "weight_bits": 8}, 0.0025630),
            (quantizers.AWQConfig, {"num_grid_points": 4}, 0.0482829),
        ):
            table, block = layers.Embedding(31, 16), keras.Sequential([layers.Dense(12)])
            model = keras.Sequential([keras.Input((8,), dtype="int32"), table, block])
            random = np.random.default_rng(1)
            model.set_weights([random.normal(size=weight.shape) for weight in model.weights])
            exact = model.predict(tokens, verbose=0)
            structure = {"pre_block_layers": [table], "sequential_blocks": [block]}
            model.quantize(
                config=config(
                    list(tokens[:, None]),
                    tokenizer=lambda ids: ids,
                    num_samples=16,
                    sequence_length=8,
                    group_size=8,
                    quantization_layer_structure=structure,
                    **options,
                )
            )
            error = np.linalg.norm(model.predict(tokens, verbose=0) - exact)
            self.assertAlmostEqual(error / np.linalg.norm(exact), error_on_jax, 6)

    def test_kerfs_own_quantizer_takes_a_model_of_the_backend(self):
        path = Path(self.enterContext(tempfile.TemporaryDirectory()), "model.onnx")
        model = dense()
        report = kerf.quantize(model, path, X)
        got, want = kerf.load(path).predict(X), model.predict(X, verbose=0)
        self.assertAlmostEqual(
            report.outputs[0]["error"], np.linalg.norm(got - want) / np.linalg.norm(want), 5
        )
        self.assertLess(report.outputs[0]["error"], 0.02)
