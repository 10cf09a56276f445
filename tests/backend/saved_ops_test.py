"""Nodes of keras.ops in a saved file, at the edges of their types and arguments."""

import kerf.keras  # isort: split

import h5py
import keras
import numpy as np
from cli_case import KERF, CliCase
from keras import ops

ROW, HALVES = np.arange(6, dtype="float32")[None], np.float16([[300, 400]])
HUNDREDS, ZEROS = np.full((1, 1000), 100, "float16"), np.zeros((1, 70000), "float16")
BINS = np.float32([1, 2, 3])
RMS = np.sqrt((300**2 + 400**2) / 2)

# fmt: off
CASES = {
    "sum over no axes": (lambda x: ops.sum(x, axis=()), ROW, ROW),
    "variance over no axes": (lambda x: ops.var(x, axis=[]), ROW, 0 * ROW),
    "flip of no axes": (lambda x: ops.flip(x, axis=()), ROW, ROW),
    "slice from the end": (lambda x: ops.slice(x, (0, -2), (1, 2)), ROW, [[4, 5]]),
    "slice past the end": (lambda x: ops.slice(x, (0, 5), (1, 3)), ROW, [[3, 4, 5]]),
    "digitize NaN": (lambda x: ops.digitize(x, BINS), np.float32([[np.nan, 2]]), [[3, 2]]),
    "falling bins": (lambda x: ops.digitize(x, 4 - BINS), np.float32([[0, 2, 5]]), [[3, 1, 0]]),
    "round halves": (lambda x: ops.round(x, 2), np.float16([[1000, 1.234]]), [[1000, 1.23]]),
    "round what is huge": (lambda x: ops.round(x, 3), np.float32([[1e37]]), [[1e37]]),
    "rms": (ops.rms_normalization, HALVES, HALVES / RMS),
    "normalize": (ops.normalize, HALVES, [[0.6, 0.8]]),
    "normalize zeros": (ops.normalize, 0 * HALVES, [[0, 0]]),
    "norm": (lambda x: ops.norm(x, axis=1), HALVES, [500]),
    "std": (lambda x: ops.std(x, axis=1), np.float16([[0, 600]]), [300]),
    "squareplus": (ops.squareplus, HALVES, HALVES),
    "nanmean": (lambda x: ops.nanmean(x, axis=1), HUNDREDS, [100]),
    "logsumexp": (lambda x: ops.logsumexp(x, axis=1), ZEROS, [np.log(ZEROS.size)]),
}
# fmt: on


class SavedOps(CliCase):
    def test_each_gives_its_formulas_value(self):
        for name, (op, x, want) in CASES.items():
            given = keras.Input(batch_shape=x.shape, dtype=x.dtype.name)
            keras.Model(given, op(given)).save("model.keras")
            got = kerf.load("model.keras").predict(x)
            self.assertEqual(got.shape, np.shape(want), name)
            np.testing.assert_allclose(got, want, 1e-3, err_msg=name)

    def test_an_infinite_slope_is_named_with_its_step_its_sample_and_its_pass(self):
        x = keras.Input((1,))
        model = keras.Model(x, ops.sqrt(keras.layers.Dense(1, None, False, "ones")(x)))
        model.save("model.keras")
        np.savez("data.npz", x0=np.float32([[1]] * 6 + [[0], [1]]), y0=np.ones((8, 1)))
        train = ["train", "model.keras", "--data", "data.npz", "--output", "out.keras"]
        train += ["--loss", "mse", "--batch-size", 4, "--no-shuffle", "--check-finite"]
        done = self.attempt(KERF, *train)
        for words in (
            "step 2",
            "index 6 of the data",
            "gradient of the sqrt",
            "backward pass",
            "sqrt(x + 1e-7)",
        ):
            self.assertIn(words, done.stderr)
        self.assertNotIn("lower the learning rate", done.stderr)

    def test_narrow_normal_draws_have_their_tails(self):
        draws = ops.cast(keras.random.normal((400_000,), dtype="bfloat16", seed=1), "float32")
        self.assertGreater(np.abs(draws).max(), 4)

    def test_a_pandas_table_is_not_taken_for_a_model(self):
        with h5py.File("table.h5", "w") as file:
            file.attrs["PYTABLES_FORMAT_VERSION"] = "2.1"
            file["df/axis0"] = np.array([b"age"])
        self.assert_refused(["summary", "table.h5"], "pandas", "to_csv")
