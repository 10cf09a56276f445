"""What each release has stored still opens. stored/VERSION is written once, and never again.

The model is y = w·x + b, from w = (1, 2) and b = 0, after two steps of SGD with momentum.
"""

import ctypes
import os
import re
import shutil
from pathlib import Path

import numpy as np
from cli_case import CliCase, import_kerf

kerf = import_kerf()
STORED = Path(__file__).resolve().parent / "stored"
X, Y = np.array([[1, 0], [0, 1], [1, 1]], "float32"), np.array([[2], [0], [1]], "float32")
RATE, MOMENTUM = 0.1, 0.5


def after(steps):
    """The model's outputs, by the formula."""
    x = np.hstack([X, np.ones((3, 1))])
    weights, velocity = np.array([[1.0], [2.0], [0.0]]), 0
    for _ in range(steps):
        velocity = MOMENTUM * velocity - RATE * 2 * x.T @ (x @ weights - Y) / len(x)
        weights = weights + velocity
    return x @ weights


def compiled(model):
    model.compile(
        {"class_name": "SGD", "config": {"learning_rate": RATE, "momentum": MOMENTUM}}, "mse"
    )
    return model


class Stored(CliCase):
    def write(self, folder):
        folder.mkdir(parents=True)
        config = self.sequential([None, 2], ("Dense", {"units": 1}))
        model = compiled(kerf.load(config, allow_fresh_weights=True))
        model.set_weights([[[1], [2]], [0]])
        model.save(folder / "untrained.keras")
        model.export("libline.so", train=True, batch_size=3, cpus=["native"])
        backup = kerf.callbacks.BackupAndRestore(folder / "backup", delete_checkpoint=False)
        model.fit(X, Y, epochs=2, verbose=0, callbacks=[backup])
        model.save(folder / "model.keras")
        model.save_weights(folder / "model.weights.h5")
        self.kerf("convert", folder / "model.keras", "--output", folder / "model.json")
        np.save("x.npy", X)
        for name in "y.npz", "y.npy", "y.csv":
            self.kerf("run", folder / "model.keras", "--input", "x.npy", "--output", folder / name)

        Path("table.csv").write_text("a,b,y\n1,0,2\n0,1,0\n1,1,1\n")
        model.read("table.csv", "train", targets="y", fills={"a": 1})
        model.save(folder / "table.keras")
        model.save(folder / "table.onnx")

        line, header = ctypes.CDLL("./libline.so"), Path("line.h").read_text()
        workspace, state = (
            ctypes.create_string_buffer(int(re.search(rf"LINE_{name}_BYTES (\d+)", header)[1]))
            for name in ("WORKSPACE", "STATE")
        )
        line.line_init(workspace, ctypes.c_size_t(len(workspace)), None)
        line.line_reset(workspace, state)
        loss = np.zeros(1)
        inputs = (ctypes.c_void_p * 2)(X.ctypes.data, Y.ctypes.data)
        outputs = (ctypes.c_void_p * 1)(loss.ctypes.data)
        for _ in range(2):
            line.line_run_training(workspace, state, ctypes.c_int64(3), inputs, outputs)
        (folder / "line.state").write_bytes(state.raw)

    def assert_goes_on(self, model, **options):
        model.fit(X, Y, epochs=3, verbose=0, **({"initial_epoch": 2} | options))
        np.testing.assert_allclose(model.predict(X), after(3), atol=1e-6)

    def test_weights_that_were_scaled_for_an_old_hard_sigmoid_fit_the_original_model(self):
        """0.1.0 stored these for the case's model, the backup with a rate too small to matter."""
        case = self.case("reported/h5_hard_sigmoid_lstm_training")
        old = Path(shutil.copytree(STORED / "0.1.0/hard_sigmoid", "old"))
        x, want = np.load(case / "input.npz")["x0"], np.load(case / "expected.npz")["y0"]
        model = kerf.load(case / "model.h5")
        model.save_weights("new.weights.h5")
        for weights in old / "model.weights.h5", "new.weights.h5":
            got = self.predict(case / "model.h5", x, "--weights", weights)
            np.testing.assert_allclose(got, want, atol=1e-6)
            model.load_weights(weights)
            np.testing.assert_allclose(model.predict(x), want, atol=1e-6)

        train = "train", case / "model.h5", "--data", case / "train.npz", "--optimizer", "sgd"
        resume = "--resume", "--backup-dir", old / "backup", "--steps-per-epoch", 200000
        self.kerf(*train, *resume, "--epochs", 1, "--output", "resumed.keras")
        np.testing.assert_allclose(self.predict("resumed.keras", x), want, atol=1e-6)

    def test_every_release_has_its_samples_and_they_open(self):
        if os.environ.get("KERF_RECORD_RELEASE") and not (STORED / kerf.__version__).exists():
            self.write(STORED / kerf.__version__)
        self.assertTrue(
            (STORED / kerf.__version__).exists(), "Run once with KERF_RECORD_RELEASE=1."
        )
        for release in STORED.iterdir():
            old = Path(shutil.copytree(release, release.name))
            self.assert_goes_on(kerf.load(old / "model.keras"))

            split = kerf.load(old / "model.json", weights=old / "model.weights.h5")
            np.testing.assert_allclose(split.predict(X), after(2), atol=1e-6)
            compiled(split).train_on_batch(X, Y)
            split.load_weights(old / "model.weights.h5")
            self.assert_goes_on(split)

            resume = kerf.callbacks.BackupAndRestore(old / "backup")
            model = kerf.load(old / "untrained.keras")
            model.set_weights([[[9], [9]], [9]])
            self.assert_goes_on(model, initial_epoch=0, callbacks=[resume])

            state = ["--state", old / "line.state", "--output", "tuned.keras"]
            self.kerf("convert", old / "untrained.keras", *state)
            self.assert_goes_on(kerf.load("tuned.keras"))

            # After 0.1.0 a file has a schema: here the columns' names, and what fills a gap.
            Path("swapped.csv").write_text("b,a\n0,\n1,0\n1,\n")
            for name in ("table.keras", "table.onnx") if release.name != "0.1.0" else ():
                self.kerf("run", old / name, "--input", "swapped.csv", "--output", "y.npy")
                np.testing.assert_allclose(np.load("y.npy"), after(2), atol=1e-6)

            self.sequential([None, 1], ("InputLayer", {"name": "y0"}), ("Identity", {}))
            kerf.load("model.json", allow_fresh_weights=True).save("same.keras")
            for name in "y.npz", "y.npy", "y.csv":
                self.kerf("run", "same.keras", "--input", old / name, "--output", "y.npy")
                np.testing.assert_allclose(np.load("y.npy"), after(2), atol=1e-6)
