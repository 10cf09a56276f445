"""Checks training runs that Keras and Kerf share, and that TensorBoard reads Kerf's logs."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras

sys.path.append(str(Path(__file__).parents[2] / "tools"))
import numpy as np
from check import ATOL, RTOL, Failure, compare
from run import ROOT, built_kerf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

L = keras.layers
BATCH = 16
RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((70, 6, 4), np.float32), RNG.integers(0, 3, 70)
OPTIMIZERS = {
    "adam": lambda: keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, 30)),
    "sgd": lambda: keras.optimizers.SGD(0.05, momentum=0.9, nesterov=True),
    "rmsprop": lambda: keras.optimizers.RMSprop(0.01, momentum=0.5, centered=True),
    "nadam": lambda: keras.optimizers.Nadam(0.01, global_clipnorm=0.5),
}


def save_new_model(optimizer, path):
    keras.utils.set_random_seed(0)
    layers = (
        L.Conv1D(8, 3, use_bias=False),
        L.BatchNormalization(),
        L.LSTM(8),
        L.Dense(3, "softmax"),
    )
    model = keras.Sequential([keras.Input((6, 4)), *layers])
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.optimizer.build(model.trainable_variables)
    model.save(path)


def train_in_keras(source, target):
    model = keras.saving.load_model(source)
    model.fit(X, Y, BATCH, epochs=2, shuffle=False, verbose=0)
    model.save(target)


def train_in_kerf(source, target, *flags):
    command = [ROOT / "bazel-bin/cli/kerf", "train", source, "--data", "data.npz", "--epochs", "2"]
    command += ["--batch-size", str(BATCH), "--no-shuffle", "--quiet", "--output", target, *flags]
    subprocess.run(command, check=True)


def weights_after(*halves):
    for number, half in enumerate(halves):
        half(f"{number}.keras", f"{number + 1}.keras")
    return dict(enumerate(keras.saving.load_model(f"{len(halves)}.keras").get_weights()))


def check_shared_runs(name):
    save_new_model(OPTIMIZERS[name](), "0.keras")
    unbroken = keras.saving.load_model("0.keras")
    unbroken.fit(X, Y, BATCH, epochs=4, shuffle=False, verbose=0)
    for halves in itertools.permutations([train_in_kerf, train_in_keras]):
        compare(weights_after(*halves), dict(enumerate(unbroken.get_weights())), RTOL, ATOL)


def check_tensorboard(_):
    save_new_model("adam", "0.keras")
    flags = "--validation-split", "0.2", "--tensorboard", "logs", "--history", "history.json"
    train_in_kerf("0.keras", "1.keras", *flags)
    history = json.loads(Path("history.json").read_text())
    for run, prefix in ("train", ""), ("validation", "val_"):
        events = EventAccumulator(f"logs/{run}").Reload()
        logged = {
            key: [e.value for e in events.Scalars(f"epoch_{key}")] for key in ("loss", "accuracy")
        }
        compare(logged, {key: np.array(history[prefix + key]) for key in logged}, RTOL, ATOL)
    graph = EventAccumulator("logs/train").Reload().Graph()
    if not any("/lstm" in node.name for node in graph.node):
        raise Failure("the graph has no node in the LSTM's name scope")


def main():
    built_kerf()
    checks = dict.fromkeys(OPTIMIZERS, check_shared_runs) | {"tensorboard": check_tensorboard}
    failed = 0
    with tempfile.TemporaryDirectory(prefix="kerf-together-") as folder:
        os.chdir(folder)
        np.savez("data.npz", x0=X, y0=Y)
        for name, check in checks.items():
            try:
                check(name)
            except Failure as failure:
                print(f"FAIL {name}: {failure}")
                failed += 1
    print(f"{len(checks) - failed} passed, {failed} failed")
    return failed


if __name__ == "__main__":
    sys.exit(main())
