"""Models that train and predict as compiled steps, and the programs that they give."""

import contextlib
import re
import subprocess
import sys
import tempfile
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kerf.keras  # isort: split

import keras
import keras_hub
import numpy as np
from keras import layers, ops
from library import Library
from numpy.testing import assert_allclose, assert_array_equal
from workspace import TOOLCHAIN

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")
Y = X @ np.array([[1], [-2], [3]], "float32")


class Scale(layers.Layer):
    traces = 0

    def build(self, shape):
        self.factor = self.add_weight((), "ones")

    def call(self, x):
        Scale.traces += 1
        return x * self.factor


def linear(optimizer="sgd", **options):
    dense = layers.Dense(1, use_bias=False, kernel_initializer="zeros", name="head")
    model = keras.Sequential([keras.Input((3,), name="features"), dense])
    model.compile(optimizer, "mse", **options)
    return model


def descended(batches, rate=0.01):
    """The kernel of `linear` after plain gradient descent."""
    kernel = np.zeros((3, 1))
    for rows in batches:
        kernel -= rate * 2 * X[rows].T @ (X[rows] @ kernel - Y[rows]) / len(X[rows])
    return kernel


HALVES = [slice(0, 4), slice(4, 8)]


class Training(unittest.TestCase):
    def test_every_way_of_running_descends_alike(self):
        for options in (
            {},
            {"run_eagerly": True},
            {"steps_per_execution": 3},
            {"jit_compile": False},
        ):
            model = linear(**options)
            model.fit(X, Y, batch_size=4, epochs=2, shuffle=False, verbose=0)
            assert_allclose(model.get_weights()[0], descended(2 * HALVES), rtol=1e-5)

    def test_gradients_accumulate(self):
        model = linear(keras.optimizers.SGD(gradient_accumulation_steps=2))
        model.fit(X, Y, batch_size=4, epochs=2, shuffle=False, verbose=0)
        assert_allclose(model.get_weights()[0], descended([slice(8)] * 2), rtol=1e-5)

    def test_a_step_is_traced_once_for_each_shape(self):
        model = keras.Sequential([keras.Input((3,)), Scale(), layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit(X, Y, batch_size=5, verbose=0)
        traces = Scale.traces
        keras.Variable(0.0)  # Another's variable is no reason to trace again.
        model.fit(X, Y, batch_size=5, epochs=3, verbose=0)
        self.assertEqual(Scale.traces, traces)

    def test_changes_after_the_first_step_take_effect(self):
        model = linear()
        model.train_on_batch(X, Y)
        model.optimizer.learning_rate = 0.1
        model.set_weights([np.zeros((3, 1))])
        model.train_on_batch(X, Y)
        trained = descended([slice(8)], 0.1)
        assert_allclose(model.predict_on_batch(X), X @ trained, rtol=1e-5)

        model.layers[0].enable_lora(1)
        model.layers[0].lora_kernel_b.assign([[1]])
        assert_allclose(model.predict_on_batch(X), X @ model.layers[0].kernel.numpy(), rtol=1e-5)
        model.compile("sgd", "mse")
        model.train_on_batch(X, Y)
        assert_allclose(model.layers[0]._kernel, trained, rtol=1e-5)
        self.assertNotEqual(float(model.layers[0].lora_kernel_b[0, 0]), 1)

    def test_a_layer_that_needs_numbers_runs_eagerly_only_if_it_says_so(self):
        def model_with(function, supports_jit):
            layer = layers.Lambda(lambda x: function(x), output_shape=(3,))
            layer.supports_jit = supports_jit
            return keras.Sequential([keras.Input((3,)), Scale(), layer])

        assert_allclose(model_with(np.sort, False).predict_on_batch(X), np.sort(X))
        with self.assertRaisesRegex(kerf.Error, "run_eagerly"):
            model_with(np.sort, True).predict_on_batch(X)

        traceable = model_with(ops.sort, False)
        traceable.predict_on_batch(X)
        traces = Scale.traces
        assert_allclose(traceable.predict_on_batch(X), np.sort(X))
        self.assertEqual(Scale.traces, traces)

    def test_options_reach_the_step(self):
        self.addCleanup(kerf.keras.configure)
        with self.assertRaisesRegex(kerf.Error, "thraeds"):
            kerf.keras.configure(thraeds=1)
        kerf.keras.configure(check_finite=True)
        model = keras.Sequential([keras.Input((3,)), layers.Lambda(ops.sqrt, name="root")])
        with self.assertRaisesRegex(kerf.Error, "root"):
            model.predict_on_batch(X)

    def test_threads_trace_and_predict_side_by_side(self):
        model = linear()
        model.set_weights([np.ones((3, 1))])
        batches = [X[: 1 + i % 8] for i in range(64)]
        with ThreadPoolExecutor(4) as pool:
            for x, y in zip(batches, pool.map(model.predict_on_batch, batches)):
                assert_allclose(y, x.sum(1, keepdims=True), atol=1e-6)

    def test_adapting_again_takes_effect(self):
        normalization = layers.Normalization()
        model = keras.Sequential([keras.Input((3,)), normalization])
        for x in X, 5 * X + 1:
            normalization.adapt(x)
            assert_allclose(model.predict_on_batch(x), (X - X.mean(0)) / X.std(0), atol=1e-5)

    def test_a_layer_that_is_built_in_a_step_keeps_what_it_made(self):
        class Shift(layers.Layer):
            def build(self, shape):
                self.table = ops.arange(shape[-1], dtype="float32") * 2

            def call(self, x):
                return x + self.table

        model = keras.Sequential([Shift()])
        for rows in 2, 5:
            assert_allclose(model.predict_on_batch(X[:rows]), X[:rows] + np.float32([0, 2, 4]))

    def test_unseeded_draws_differ_between_steps(self):
        noise = layers.Lambda(lambda x: x + keras.random.normal(ops.shape(x)))
        model = keras.Sequential([keras.Input((3,)), noise])
        self.assertFalse(np.isclose(model.predict_on_batch(X), model.predict_on_batch(X)).any())

    def test_rematerialization_runs_the_layer_again_and_changes_no_gradient(self):
        def trained(mode):
            keras.utils.set_random_seed(0)
            with keras.RematScope(mode):
                stack = [layers.Dense(4, "tanh"), layers.Dropout(0.5), layers.Dense(1)]
                model = keras.Sequential([keras.Input((3,)), *stack])
            model.compile("sgd", "mse")
            model.fit(X, Y, epochs=2, verbose=0)
            return model.get_weights()[0], kerf.ir(model, X, Y, after="simplify").count("tanh")

        (plain, once), (recomputed, more) = trained(None), trained("full")
        assert_allclose(recomputed, plain, rtol=1e-5)
        self.assertGreater(more, once)

    def test_ranks_average_their_gradients_and_merge_their_metrics(self):
        mpirun = [TOOLCHAIN / "bin/mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
        mpirun += ["-x", f"KERF_MPI_LIBRARY={TOOLCHAIN}/lib/libmpi.so"]
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*mpirun, sys.executable, __file__, folder], check=True, timeout=120)
            for rank in range(2):
                found = np.load(Path(folder, f"{rank}.npz"))
                assert_allclose(found["kernel"], descended([slice(8)] * 3), rtol=1e-5)
                # The first step's weights are zeros. Validation has 4 and 8 samples.
                assert_allclose(found["error"][0], np.sqrt(np.mean(Y**2)), rtol=1e-5)
                errors = (X @ found["kernel"] - Y)[[*range(8), *range(4, 8)]]
                assert_allclose(found["val_error"][-1], np.sqrt(np.mean(errors**2)), rtol=1e-5)


def train_as_one_rank(folder):
    rank, _ = kerf.keras.replica()
    model = linear(metrics=[keras.metrics.RootMeanSquaredError("error")])
    model.set_weights([np.full((3, 1), rank)])  # The first rank's must win.
    # The second rank has a batch too many, for which the first must not be waited for.
    x, y = (np.tile(a[HALVES[rank]], (1 + rank, 1)) for a in (X, Y))
    with warnings.catch_warnings(action="ignore"):
        run = model.fit(x, y, 4, epochs=3, validation_data=(x, y), shuffle=False, verbose=0)
    np.savez(Path(folder, f"{rank}.npz"), kernel=model.get_weights()[0], **run.history)


class Generation(unittest.TestCase):
    def test_the_compiled_loop_picks_what_whole_predictions_do(self):
        keras.utils.set_random_seed(1)
        backbone = keras_hub.models.GPT2Backbone(20, 2, 2, 16, 32, max_sequence_length=8)
        for weight in backbone.weights:
            weight.assign(keras.random.normal(weight.shape))
        model = keras_hub.models.GPT2CausalLM(backbone)
        model.compile(sampler="greedy")
        prompt = {
            "token_ids": np.arange(16).reshape(2, 8),
            "padding_mask": np.arange(8) < [[2], [3]],
        }
        tokens = model.generate(prompt, stop_token_ids=None)["token_ids"]
        self.assertNotEqual(model.generate_function, model.generate_step)
        logits = model.predict_on_batch(
            {"token_ids": tokens, "padding_mask": np.ones((2, 8), bool)}
        )
        assert_array_equal(tokens[:, 3:], logits.argmax(-1)[:, 2:-1])


class Programs(unittest.TestCase):
    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))

    def test_an_exported_step_trains_and_leaves_the_model_alone(self):
        model = linear(metrics=["mae"])
        kerf.export(model, "libline.so", train=True, shapes=[(4, 3)], cpus=["native"])
        library, scalar = Library("libline.so"), np.zeros((), "float32")
        self.assertIn("in_features", library.header)
        loss, _ = library.run([X[:4], Y[:4]], [scalar, scalar], "run_training")
        assert_allclose(loss, np.mean(Y[:4] ** 2), rtol=1e-5)
        _, error = library.run([X[4:], Y[4:]], [scalar, scalar], "run_training")
        assert_allclose(error, abs(X[4:] @ descended(HALVES[:1]) - Y[4:]).mean(), rtol=1e-5)
        assert_allclose(library.run([X[:4]], [Y[:4]])[0], X[:4] @ descended(HALVES), rtol=1e-5)
        assert_array_equal(model.get_weights()[0], 0)

    def test_a_subclassed_model_needs_a_batch_or_shapes(self):
        class Pair(keras.Model):
            def call(self, x):
                return {"sum": x["b"] + x["a"], "difference": x["b"] - x["a"]}

        model = Pair()
        with self.assertRaisesRegex(kerf.Error, "does not know the inputs"):
            kerf.export(model, "libpair.so")
        model.predict({"b": X, "a": X}, verbose=0)
        kerf.export(model, "libpair.so", cpus=["native"])
        library = Library("libpair.so")
        self.assertRegex(library.header, r"(?s)in_a,.*in_b,.*out_difference,.*out_sum")
        assert_allclose(library.run([X[:5], 3 * X[:5]], [X[:5]] * 2), [2 * X[:5], 4 * X[:5]], 1e-6)

    def test_samples_that_depend_on_each_other_get_no_free_batch(self):
        centre = layers.Lambda(lambda x: x - ops.mean(x, axis=0))
        with self.assertRaisesRegex(kerf.Error, "batch"):
            kerf.export(keras.Sequential([keras.Input((3,)), centre]), "libcentre.so")

    def test_views_name_the_layers_and_change_no_weight(self):
        model = linear()
        self.assertIn("head", kerf.ir(model))
        profile = kerf.profile(model, X, Y, seconds=0.01)
        self.assertIn("head", str(profile.layers))
        kerf.view(model, "page.html", X, Y, seconds=0.01)
        self.assertIn("head", Path("page.html").read_text())
        assert_array_equal(model.get_weights()[0], 0)

    def test_pieces_are_put_together(self):
        def by_hand(x):
            centred = x - ops.mean(x, -1, keepdims=True)
            x = centred * ops.rsqrt(ops.mean(ops.square(centred), -1, keepdims=True) + 1e-5)
            return 0.5 * x * (1 + ops.erf(x / 2**0.5))

        model = keras.Sequential([keras.Input((3,)), layers.Lambda(by_hand)])
        found = re.findall(r"= (\w+)", kerf.ir(model, after="recognize"))
        self.assertLessEqual({"normalize", "gelu"}, set(found))
        assert_allclose(model.predict_on_batch(X), by_hand(X), atol=1e-5)


if __name__ == "__main__":
    train_as_one_rank(sys.argv[1])
