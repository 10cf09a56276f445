"""The Python module in one process with Keras: with_keras.py BACKEND kerf|keras [TESTS...].

The second argument is what to import first. `./dev together` runs it for each backend in both
orders, and `./dev keras` beside the newest Keras.
"""

# ruff: noqa: E402

import importlib
import os
import sys
import unittest
from pathlib import Path

os.environ["KERAS_BACKEND"] = sys.argv.pop(1)
ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "tools"), str(ROOT / "bazel-bin/python")]
importlib.import_module(sys.argv.pop(1))

import keras
import kerf
import numpy as np
import tally
from cli_case import CliCase, code_blocks

L = keras.layers
RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((40, 6, 6, 3), np.float32), RNG.integers(0, 3, 40)


def classifier():
    keras.utils.set_random_seed(0)
    layers = [L.Conv2D(16, 3, activation="tanh"), L.Flatten(), L.Dense(3, "softmax", name="head")]
    model = keras.Sequential([keras.Input(X.shape[1:]), *layers])
    model.compile(
        keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


class WithKeras(CliCase):
    def assert_close(self, got, want):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)

    def test_the_manual(self):
        (block,) = (b for b in code_blocks(ROOT / "docs/python.md", "python") if "keras_model" in b)
        exec(block, {"keras": keras, "keras_model": classifier(), "x": X, "y": Y})

    def test_kerf_takes_a_turn_in_the_middle_of_a_run(self):
        alone, shared = classifier(), classifier()
        want = alone.fit(X, Y, 16, 3, 0, shuffle=False).history["loss"]
        got = shared.fit(X, Y, 16, 1, 0, shuffle=False).history["loss"]
        model = kerf.from_keras(shared, backend="onednn")
        got += model.fit(X, Y, 16, 1, 0, shuffle=False).history["loss"]
        model.copy_weights_to(shared)
        got += shared.fit(X, Y, 16, 1, 0, shuffle=False).history["loss"]
        self.assert_close(got, want)

    def test_keras_opens_and_trains_what_kerf_built_from_a_config(self):
        dense = ("Dense", {"units": 3, "activation": "softmax"})
        config = self.sequential([None, *X.shape[1:]], ("Flatten", {}), dense)
        ours = kerf.load(self.with_weights(config, X, np.eye(3)[Y]))
        ours.compile("adam", "sparse_categorical_crossentropy")
        ours.train_on_batch(X, Y)
        ours.save("ours.keras")
        theirs = keras.saving.load_model("ours.keras")
        self.assertIsInstance(theirs, keras.Sequential)
        for model in ours, theirs:
            model.train_on_batch(X, Y)
        self.assert_close(ours.predict(X), theirs.predict(X, verbose=0))

    def test_a_stream_goes_on_where_it_was(self):
        inner = keras.Sequential([L.Bidirectional(L.LSTM(2, stateful=True, return_sequences=True))])
        steps, x = keras.Input(batch_shape=(1, 6, 3)), X[:1, 0]
        theirs = keras.Model(steps, L.GRU(4, stateful=True)(inner(steps)))
        theirs(x)
        ours = kerf.from_keras(theirs)
        want = [keras.ops.convert_to_numpy(theirs(x)) for _ in range(3)]
        self.assert_close(ours.predict(x), want[0])
        ours.copy_weights_to(theirs)
        self.assert_close(keras.ops.convert_to_numpy(theirs(x)), want[1])

    def test_a_mixed_precision_optimizer_keeps_its_state_both_ways(self):
        keras.mixed_precision.set_global_policy("mixed_float16")
        self.addCleanup(keras.mixed_precision.set_global_policy, "float32")
        theirs = classifier()
        theirs.fit(X, Y, 16, 3, 0)
        steps = int(theirs.optimizer.inner_optimizer.iterations)
        ours = kerf.from_keras(theirs)
        ours.train_on_batch(X, Y)
        ours.copy_weights_to(theirs)
        self.assertGreater(steps, 0)
        self.assertEqual(int(theirs.optimizer.inner_optimizer.iterations), steps + 1)

    def test_accumulated_gradients_go_back_before_the_first_update(self):
        alone, shared = classifier(), classifier()
        for model in alone, shared:
            optimizer = keras.optimizers.SGD(0.1, gradient_accumulation_steps=3)
            model.compile(optimizer, "sparse_categorical_crossentropy")
        ours = kerf.from_keras(shared)
        for model in alone, ours:
            model.fit(X, Y, 20, 1, 0, shuffle=False)
        ours.copy_weights_to(shared)
        for model in alone, shared, ours:
            model.fit(X, Y, 20, 1, 0, shuffle=False)
            self.assertEqual(int(model.optimizer.iterations), 1)
            self.assert_close(model.get_weights()[0], alone.get_weights()[0])

    def test_a_loss_keeps_the_formula_of_its_release(self):
        theirs, targets = classifier(), np.eye(3, dtype="float32")[Y] / 2
        ours = kerf.from_keras(theirs)
        loss = keras.losses.Tversky(alpha=0.9, beta=0.2)
        ours.compile("sgd", loss)
        want = keras.ops.convert_to_numpy(loss(targets, theirs(X)))
        self.assert_close(ours.test_on_batch(X, targets), want)

    def test_keras_callbacks_and_data_act_as_they_do_in_keras(self):
        class Batches(keras.utils.PyDataset):
            def __len__(self):
                return 2

            def __getitem__(self, number):
                return X[number::2], Y[number::2]

        def history_of(model):
            c, seen = keras.callbacks, []
            callbacks = [
                c.LearningRateScheduler(lambda epoch, rate: rate / 2),
                c.ReduceLROnPlateau("loss", patience=1, min_delta=9),
                c.EarlyStopping("val_accuracy", min_delta=9, patience=2, restore_best_weights=True),
                c.ModelCheckpoint("best.keras", save_best_only=True),
                c.LambdaCallback(on_train_batch_end=lambda batch, logs: seen.append(logs["loss"])),
            ]
            run = model.fit(
                Batches(),
                epochs=9,
                verbose=0,
                callbacks=callbacks,
                validation_data=(X, Y),
                shuffle=False,
            )
            return run.history | {
                "seen": list(map(float, seen)),
                "end": model.predict(X, verbose=0),
            }

        got, want = history_of(kerf.from_keras(classifier())), history_of(classifier())
        self.assertEqual(got.keys(), want.keys())
        for key in want:
            self.assert_close(got[key], want[key])

    def test_a_resumed_run_remembers_the_best_of_keras_checkpoint(self):
        def run(epochs, score):
            c = keras.callbacks
            callbacks = [
                c.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(score=score)),
                c.ModelCheckpoint("best.keras", "score", save_best_only=True, mode="max"),
                c.BackupAndRestore("backup", delete_checkpoint=False),
                c.ProgbarLogger(),
            ]
            kerf.from_keras(classifier()).fit(X, Y, epochs=epochs, verbose=0, callbacks=callbacks)
            return kerf.load("best.keras").optimizer.iterations

        self.assertEqual([run(1, 0.5), run(2, 0.25), run(3, 0.75)], [2, 2, 6])
        with self.assertRaisesRegex(kerf.Error, "x.h5"):
            kerf.from_keras(classifier()).fit(
                X, Y, callbacks=[keras.callbacks.ModelCheckpoint("x.h5")]
            )

    def test_swapping_in_the_averages_gives_keras_numbers(self):
        for on_epoch in False, True:
            theirs = classifier()
            optimizer = keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.5)
            theirs.compile(optimizer, "sparse_categorical_crossentropy")
            results = []
            for model in kerf.from_keras(theirs), theirs:
                swap = keras.callbacks.SwapEMAWeights(on_epoch)
                run = model.fit(X, Y, 8, 2, 0, [swap], validation_data=(X, Y), shuffle=False)
                logs = model.evaluate(X, Y, verbose=0, return_dict=True)
                results.append([*run.history["val_loss"], logs["loss"]])
            self.assert_close(*results)

    def test_keras_objects_compile_and_results_come_in_keras_order(self):
        x = keras.Input((2,))
        theirs = keras.Model(x, {"b": L.Dense(1, name="b")(x), "a": L.Dense(1, name="a")(x)})
        ours = kerf.from_keras(theirs)
        results = []
        for model in ours, theirs:
            metrics = {"a": [keras.metrics.RootMeanSquaredError(), "mae"], "b": ["mse"]}
            model.compile(
                keras.optimizers.SGD(),
                {"a": keras.losses.Huber(0.1), "b": keras.losses.mean_absolute_error},
                metrics=metrics,
            )
            results.append(model.evaluate(X[:, 0, 0, :2], {"a": Y * 1.0, "b": Y * 2.0}, 40, 0))
        self.assert_close(*results)
        taken_over = kerf.from_keras(theirs)
        self.assert_close(taken_over.evaluate(X[:, 0, 0, :2], {"a": Y, "b": Y * 2}), results[1])

    def test_the_backends_own_data(self):
        model = kerf.from_keras(classifier())
        want = model.evaluate(X, Y, 8)
        self.assert_close(
            model.evaluate(keras.ops.convert_to_tensor(X), keras.ops.convert_to_tensor(Y), 8), want
        )
        if keras.backend.backend() == "tensorflow":
            data = sys.modules["tensorflow"].data.Dataset.from_tensor_slices((X, Y)).batch(8)
        elif keras.backend.backend() == "torch":
            data = importlib.import_module("torch.utils.data").DataLoader(list(zip(X, Y)), 8)
        else:
            return
        self.assert_close(model.evaluate(data), want)
        self.assert_close(model.predict(data), model.predict(X))

    def test_tensorboard_stands_in_or_refuses(self):
        model = kerf.from_keras(classifier())
        model.fit(
            X,
            Y,
            verbose=0,
            callbacks=[
                keras.callbacks.TensorBoard("logs"),
                keras.callbacks.BackupAndRestore("backup"),
            ],
        )
        self.assertTrue(list(Path("logs/train").iterdir()))
        with self.assertRaisesRegex(kerf.Error, "histogram_freq"):
            model.fit(X, Y, callbacks=[keras.callbacks.TensorBoard(histogram_freq=1)])

    def test_compare_names_the_first_layer_that_departs(self):
        x = keras.Input((4, 3))
        shared = L.Dense(3, name="shared")
        sequence, state = L.GRU(3, return_sequences=True, return_state=True)(shared(x) * 2)
        theirs = keras.Model(x, [L.Dense(2, name="late")(shared(sequence)), state])
        ours = kerf.from_keras(theirs)
        agreement = kerf.compare(theirs, X[:, 0, :4], ours)
        self.assertIsNone(agreement.first_departure, agreement.differences)
        self.assertIn("shared#1", agreement.differences)
        theirs.get_layer("late").bias.assign([0, 1])
        self.assertEqual(kerf.compare(theirs, X[:, 0, :4], ours).first_departure, "late")

    def test_what_a_file_would_lose_is_refused(self):
        def huber(want, got):
            return got

        model = classifier()
        optimizer = keras.optimizers.AdamW()
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        model.get_layer("head").bias.trainable = False
        model.compile(optimizer, huber)
        with self.assertRaisesRegex(
            kerf.Error, "function huber, exclude_from_weight_decay, .*bias"
        ):
            kerf.from_keras(model)
        self.assert_close(kerf.from_keras(model, compile=False)(X), model.predict(X, verbose=0))

    def test_python_layers_are_listed_in_one_error(self):
        class Double(keras.Layer):
            def call(self, x):
                return 2 * x

        model = keras.Sequential(
            [keras.Input((2,)), Double(name="a"), L.Lambda(lambda x: x, name="b")]
        )
        with self.assertRaisesRegex(kerf.Error, r'Keras model.*Double \("a"\), Lambda \("b"\)'):
            kerf.from_keras(model)


if __name__ == "__main__":
    tests = unittest.TestLoader().loadTestsFromNames(
        sys.argv[1:] or ["WithKeras"], sys.modules[__name__]
    )
    sys.exit(tally.of_suite(tests).report())
