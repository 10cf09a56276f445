"""Whole runs of Fit on Fashion-MNIST, timed from the start of a process to its test accuracy.

As a script, `fit.py write|train DIR [DATA]` is Keras's side.
"""

import gzip
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from contestants import PEERS, Failure, output_of, python_of

EPOCHS, BATCH = 3, 128
LEAST_ACCURACY = 0.9
BACKENDS = "tensorflow", "torch", "jax"


def write(folder: Path, data: Path) -> None:
    """The data and the untrained model, from which both sides start."""
    import keras
    from workloads import cnn

    def read(name: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((data / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    for part in "train", "t10k":
        images = read(f"{part}-images-idx3", 16).reshape(-1, 28, 28, 1)
        np.savez(folder / f"{part}.npz", x0=images, y0=read(f"{part}-labels-idx1", 8))
    keras.utils.set_random_seed(0)
    image = keras.Input((28, 28, 1))
    features = cnn(keras, keras.layers.Rescaling(1 / 255)(image))
    hidden = keras.layers.Dense(128, "relu")(features)
    model = keras.Model(image, keras.layers.Dense(10, "softmax")(hidden))
    rate = keras.optimizers.schedules.CosineDecay(0.004, EPOCHS * 60_000 // BATCH)
    model.compile(
        keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.save(folder / "model.keras")


def train(folder: Path) -> None:
    import keras

    model = keras.saving.load_model(folder / "model.keras")
    # Each backend's default. The file has JAX's, with which the others are several times slower.
    model.jit_compile = keras.backend.backend() == "jax"
    seen, unseen = (list(np.load(folder / f"{part}.npz").values()) for part in ("train", "t10k"))
    logs = model.fit(
        *seen, BATCH, EPOCHS, 0, validation_data=unseen, validation_freq=EPOCHS
    ).history
    (folder / "history.json").write_text(json.dumps(logs))


def race(kerf: Path, data: Path, peers: Sequence[str], threads: int) -> None:
    """A backend is stopped once it has taken longer than another."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def seconds_of(
            title: str, *command: object, limit: float | None = None, backend: str = ""
        ) -> float:
            start = time.perf_counter()
            try:
                output_of(*command, timeout=limit, KERAS_BACKEND=backend)
            except subprocess.TimeoutExpired:
                print(f"{title}: over {limit:.1f} s")
                return np.inf
            seconds = time.perf_counter() - start
            accuracy = json.loads((folder / "history.json").read_text())["val_accuracy"][-1]
            print(f"{title}: {seconds:.1f} s to {accuracy:.2%}", flush=True)
            if accuracy < LEAST_ACCURACY:
                raise Failure(f"{title} did not reach {LEAST_ACCURACY:.0%}")
            return seconds

        output_of(*python_of("peers"), __file__, "write", folder, data, KERAS_BACKEND="jax")
        command: list[object] = [kerf, "train", folder / "model.keras", "--no-cache", "--seed", 0]
        command += ["--data", folder / "train.npz", "--validation-data", folder / "t10k.npz"]
        command += ["--epochs", EPOCHS, "--validation-freq", EPOCHS, "--batch-size", BATCH]
        command += ["--threads", threads, "--history", folder / "history.json"]
        ours = seconds_of("Kerf", *command, "--output", folder / "trained.keras")
        best = np.inf
        for backend in (backend for backend in BACKENDS if backend in peers):
            script = [*python_of(PEERS[backend].environment), __file__, "train", folder]
            limit = best if np.isfinite(best) else None
            title = f"Keras on {PEERS[backend].title}"
            best = min(best, seconds_of(title, *script, limit=limit, backend=backend))
        print(f"Kerf took {ours / best:.2f} of the fastest backend's time.")


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]), Path(sys.argv[3]))
    else:
        train(Path(sys.argv[2]))
