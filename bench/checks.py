"""Holds Kerf's answers on the workloads to Keras's, before they are timed."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from contestants import CLI, Failure, backend_of, batch_file, model_folder, output_of
from rounds import Setting
from workloads import Case

RTOL, ATOL = 1e-4, 1e-6  # The conformance cases' tolerance.


def flags_of(setting: Setting, case: Case) -> list[object]:
    backend = backend_of(setting.name)
    return ["--backend", backend, "--threads", setting.threads, "--batch-size", case.batch]


def check_inference(setting: Setting, case: Case) -> None:
    model = model_folder() / case.file("keras")
    x = np.load(model.with_suffix(".input.npz"))["x0"]
    # The samples are repeated to fill a batch, so that the program is the one that is timed.
    samples = np.arange(max(len(x), case.batch)) % len(x)
    with tempfile.TemporaryDirectory() as folder:
        given, output = Path(folder, "input.npz"), Path(folder, "output.npz")
        np.savez(given, x0=x[samples])
        output_of(CLI, "run", model, "--input", given, "--output", output, *flags_of(setting, case))
        got = np.load(output)["y0"]
    want = np.load(model.with_suffix(".expected.npz"))["y0"][samples].astype(np.float64)
    if got.shape != want.shape:
        raise Failure(f"{case.name}'s output has shape {got.shape}, but Keras's has {want.shape}")
    error, limit = np.abs(got - want).max(), RTOL * np.abs(want).max() + ATOL
    if not error <= limit:  # A NaN fails too.
        raise Failure(f"{case.name} differs from Keras's by {error:.3g}; the limit is {limit:.3g}")
    print(f"{case.name} matches Keras (error {error:.3g}, limit {limit:.3g})", file=sys.stderr)


def check_training(setting: Setting, case: Case) -> None:
    """Training amplifies rounding, so later steps may differ as much as Keras does from itself."""
    runs = np.loadtxt(model_folder() / case.file("losses"))
    want, spread = runs[0], np.ptp(runs, axis=0)
    with tempfile.TemporaryDirectory() as folder:
        model, history = model_folder() / case.file("keras"), Path(folder, "history.json")
        command = [CLI, "train", model, "--data", batch_file(case), *flags_of(setting, case)]
        command += ["--epochs", len(want), "--no-shuffle", "--history", history]
        output_of(*command, "--output", Path(folder, "trained.keras"))
        errors = np.abs(json.loads(history.read_text())["loss"] - want)
    limits = RTOL * np.abs(want).max() + ATOL + np.zeros_like(want)
    limits[1:] = np.maximum(limits, 3 * spread)[1:]
    figures = ", ".join(f"{error:.2g} of {limit:.2g}" for error, limit in zip(errors, limits))
    if not np.all(errors <= limits):
        raise Failure(f"{case.name}'s losses differ from Keras's by {figures} allowed")
    print(f"{case.name} trains as in Keras (errors {figures})", file=sys.stderr)
