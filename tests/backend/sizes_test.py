"""Steps on ever-changing shapes, held to the same layers run eagerly on numbers."""

import tempfile
import unittest
from pathlib import Path

import kerf.keras  # isort: split

import keras
import keras_hub
import numpy as np
from keras import layers, ops
from numpy.testing import assert_allclose, assert_array_equal

RANDOM = np.random.default_rng(0)
SHAPES = (2, 5, 4), (3, 7, 4), (4, 12, 4), (2, 30, 4), (9, 6, 4)


class Formula(keras.Model):
    def __init__(self, formula):
        super().__init__()
        self.formula, self.traces, self.built = formula, [], True

    def call(self, x):
        self.traces.append(None)
        return self.formula(x, *ops.shape(x)[:2])


FREE = {
    "arithmetic": lambda x, b, t: (
        ops.reshape(x, (b, t * 2, -1)) / (t + 1) + (b - t) + t // 2 + t % 3
    ),
    "constants": lambda x, b, t: x + ops.ones((b, t, 1)) + ops.full((t, 1), t) + ops.zeros_like(x),
    "ranges": lambda x, b, t: ops.arange(t)[:, None] + ops.arange(1, 2 * t + 1, 2)[:, None] + x,
    "slices": lambda x, b, t: x[:, : t - 2] + x[:, 2:] + x[:, t - 1][:, None],
    "token": lambda x, b, t: ops.concatenate([ops.tile(ops.ones((1, 1, 4)), [b, 1, 1]), x], 1),
    "repeat": lambda x, b, t: ops.repeat(x[:, :1], t, 1) * ops.broadcast_to(x[:1], (b, t, 4)),
    "table": lambda x, b, t: x + ops.slice(ops.reshape(ops.arange(256.0), (64, 4)), (0, 0), (t, 4)),
    "triangle": lambda x, b, t: ops.matmul(ops.tril(ops.ones((t, t))) + ops.eye(t), x),
    "as a tensor": lambda x, b, t: (
        x * ops.sqrt(ops.cast(t, "float32")) + ops.convert_to_tensor([b, t])[1]
    ),
    "attention": lambda x, b, t: ops.dot_product_attention(*[x[:, :, None]] * 3, is_causal=True),
}
FIXED = {
    "float": lambda x, b, t: x * t**0.5 + 1.0 / b,
    "numpy": lambda x, b, t: x + np.arange(t, dtype="float32")[:, None] + np.prod([b, t]),
    "loop": lambda x, b, t: sum(x[:, i] for i in range(t)),
    "lookup": lambda x, b, t: x * {5: 1.0, 12: 2.0}.get(t, 3.0) + len([0] * b),
    "branch": lambda x, b, t: x if t > 6 and b != 2 else -x,
    "tensor of sizes": lambda x, b, t: ops.reshape(x, ops.convert_to_tensor([b * t, 4])),
    "text": lambda x, b, t: x + int(f"{t}") + len(str(b * 100)),
}
COMPUTED = {
    "mask": lambda x, b, t: x[x > 0],
    "nonzero": lambda x, b, t: ops.stack(ops.nonzero(x > 1)),
    "range": lambda x, b, t: ops.arange(1, ops.sum(x > 0), 3),
    "unique": lambda x, b, t: ops.unique(ops.round(x * 3), True, True, True, True),
    "mean": lambda x, b, t: ops.mean(x[x[:, :, 0] > -1], 0),
}


class Sizes(unittest.TestCase):
    def traces_of(self, formula):
        model = Formula(formula)
        for shape in SHAPES:
            x = RANDOM.normal(size=shape).astype("float32")
            got, want = model.predict_on_batch(x), formula(ops.array(x), *shape[:2])
            for pair in zip(*map(keras.tree.flatten, (got, want)), strict=True):
                assert_allclose(*pair, rtol=1e-5, atol=1e-5, strict=True)
        return len(model.traces)

    def test_arithmetic_on_sizes_leaves_them_free(self):
        for name, formula in (FREE | COMPUTED).items():
            with self.subTest(name):
                self.assertEqual(self.traces_of(formula), 2)

    def test_any_other_use_gets_each_calls_own_number(self):
        for name, formula in FIXED.items():
            with self.subTest(name):
                self.traces_of(formula)

    def test_a_transformer_trains_on_ragged_batches_as_it_does_eagerly(self):
        batches = [RANDOM.integers(0, 20, (rows, steps)) for rows, steps, _ in SHAPES]
        traces, losses = [], []

        def noted(x):
            traces.append(None)
            return x

        for run_eagerly in True, False:
            keras.utils.set_random_seed(1)
            tokens = keras.Input((None,), dtype="int32")
            x = layers.Embedding(20, 8, mask_zero=True)(layers.Lambda(noted)(tokens))
            x = keras_hub.layers.TransformerDecoder(16, 2)(keras_hub.layers.RotaryEmbedding()(x))
            model = keras.Model(
                tokens, layers.Dense(20, "softmax")(layers.GRU(4, return_sequences=True)(x))
            )
            model.compile(
                "adam",
                "sparse_categorical_crossentropy",
                metrics=["accuracy"],
                run_eagerly=run_eagerly,
            )
            losses.append([model.train_on_batch(x, x) for x in batches[:3]])
            traces.clear()
            losses[-1] += [model.train_on_batch(x, x) for x in batches[3:]]
        assert_allclose(*losses, rtol=1e-5)
        self.assertEqual(traces, [])

    def test_an_export_takes_bounds(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        kerf.export(Formula(FREE["ranges"]), folder / "libfree.so", shapes=[(None, "..30", 4)])
        self.assertIn("FREE_PREDICT_MAX_SIZE_X0_1 30", (folder / "free.h").read_text())
        with self.assertRaisesRegex(kerf.Error, "x0_1 cannot be free"):
            kerf.export(Formula(FIXED["loop"]), folder / "libfixed.so", shapes=[(1, "..3", 4)])
        with self.assertRaisesRegex(kerf.Error, "bound such as"):
            kerf.export(Formula(FREE["ranges"]), folder / "libfree.so", shapes=[(1, "30", 4)])

    def test_each_stream_has_its_own_memory(self):
        ones = {"kernel_initializer": "ones", "recurrent_initializer": "ones"}
        cell = layers.SimpleRNN(1, "linear", stateful=True, **ones)
        model = keras.Sequential([keras.Input((1, 1), batch_size=1), cell])
        first, second, x = kerf.Stream(), kerf.Stream(), np.ones((1, 1, 1))
        sums = [s.run(model.predict_on_batch, x).item() for s in (first, first, second, first)]
        self.assertEqual(sums, [1, 2, 1, 3])
        first.reset()
        assert_array_equal([first.run(model.predict_on_batch, x), model.predict_on_batch(x)], 1)

    def test_generate_attends_in_one_kernel_and_copies_no_cache(self):
        backbone = keras_hub.models.LlamaBackbone(20, 2, 4, 16, 32, 2)
        model = keras_hub.models.LlamaCausalLM(backbone, preprocessor=None)
        model.compile(sampler="greedy")
        prompt = {"token_ids": np.ones((1, 37), "int32"), "padding_mask": np.arange(37)[None] < 3}
        with tempfile.TemporaryDirectory() as folder:
            kerf.keras.configure(dump_dir=folder)
            self.addCleanup(kerf.keras.configure)
            model.generate(prompt, stop_token_ids=None)
            text = max(Path(folder).glob("*/*plan-memory.kir")).read_text()
        loop = text[text.index(" = while ") :]
        self.assertEqual(loop.count("kernel=attention"), 2)
        self.assertNotRegex(loop, r"= (concatenate|copy) .*: f32\[.*37,\d+,")
        self.assertNotIn("f32[1,37,4,4]", loop)  # Keys that are repeated for each head.
        in_place = loop.partition("in_place=[")[2].partition("]")[0]
        self.assertGreaterEqual(len(in_place.split(",")), 4)
