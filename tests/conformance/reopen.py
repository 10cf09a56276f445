"""Checks that Keras 3 opens what `kerf convert` writes, and gives each case's expected outputs."""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

os.environ.setdefault("KERAS_BACKEND", "jax")
# The models are so small that compiling them is nearly all of the cost.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
sys.path.append(str(Path(__file__).parents[2] / "tools"))

import keras
import numpy as np
from check import Failure, compare, model_args, read, tolerance
from pack import unpack_all
from run import built_kerf, find_cases, label, matches
from tally import Tally, fail, skip, total

RELEASE = [int(part) for part in keras.__version__.split(".")[:2]]
# The cases that only Keras on TensorFlow gets through. A failure of one of them counts as skipped.
JAX_FAULTS = {
    "legacy/h5_initial_state_masks": "on JAX, masked first steps give the initial state, not zeros",
    "legacy/h5_mha_cross": "on JAX, Keras's attention needs values of the keys' size",
    "revised/r2_score": "on JAX, Keras cannot trace R2Score with num_regressors",
}


def predict(file: Path, case: Path) -> dict[str, Any]:
    inputs = read(case / "input.npz")
    try:
        model = keras.saving.load_model(file)
        arrays = [inputs[f"x{i}"] for i in range(len(inputs))]
        arrays = [x.astype(object) if x.dtype.kind == "U" else x for x in arrays]
        structure = getattr(model, "_inputs_struct", None)
        x = arrays[0] if structure is None else keras.tree.pack_sequence_as(structure, arrays)
        outputs = keras.tree.flatten(model.predict_on_batch(x))
    except Exception as error:  # Keras raises every kind.
        raise Failure(f"Keras says: {str(error).strip()[-400:]}") from error
    ys = [np.asarray(y) for y in outputs]
    ys = [np.char.decode(y.astype(bytes), "utf-8") if y.dtype == object else y for y in ys]
    return {f"y{i}": y for i, y in enumerate(ys)}


def departure(copy: Path, case: Path, *, from_original: bool = False) -> Failure | None:
    """How Keras's outputs for the copy differ from the stored ones, or from the original's."""
    try:
        want = predict(case / "model.keras", case) if from_original else read(case / "expected.npz")
        compare(predict(copy, case), want, *tolerance(case))
    except Failure as failure:
        return failure
    return None


def reopen(kerf: Path, case: Path) -> Tally:
    name = f"reopen {label(case)}"
    with tempfile.TemporaryDirectory(prefix="kerf-reopen-") as work:
        copy = Path(work, "copy.keras")
        command = [kerf, "convert", *model_args(case), "--output", copy]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode:
            return (skip if done.returncode == 1 else fail)(name, done.stderr.strip())
        failure = departure(copy, case)
        # Another release or backend may read the original otherwise too.
        if not failure or not departure(copy, case, from_original=True):
            return Tally(passed=1)
    if "Keras 3 cannot express" in done.stderr:
        return skip(name, done.stderr.strip())
    if "requires TensorFlow" in str(failure):
        return skip(name, "it needs KERAS_BACKEND=tensorflow")
    if keras.backend.backend() == "jax" and label(case) in JAX_FAULTS:
        return skip(name, JAX_FAULTS[label(case)])
    return fail(name, failure)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev reopen", description=__doc__)
    add = parser.add_argument
    add("roots", metavar="CASE_OR_FOLDER", nargs="*", type=Path, help="instead of the archives")
    add("--only", metavar="GLOB", action="append", help="matches GROUP/NAME or NAME")
    add("--kerf", metavar="BINARY", type=Path, help="check this one, instead of building the CLI")
    args = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    kerf = args.kerf.resolve() if args.kerf else built_kerf()

    with tempfile.TemporaryDirectory(prefix="kerf-cases-") as unpacked:
        cases = find_cases(args.roots or [unpack_all(Path(unpacked))], "run")
        counts = total(
            skip(f"reopen {label(case)}", "it needs Keras 3.16")
            if case.parent.name == "revised" and RELEASE < [3, 16]
            else reopen(kerf, case)
            for case in cases
            if matches(case, args.only or ["*"])
        )
    return counts.given(counts.passed > 0).report()


if __name__ == "__main__":
    sys.exit(main())
