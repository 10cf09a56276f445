"""Checks that Keras 3 opens what `kerf convert` writes, and gives each case's expected outputs."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

os.environ.setdefault("KERAS_BACKEND", "jax")

import keras
import numpy as np
from check import ATOL, RTOL, Failure, Refusal, compare, model_args, read
from pack import ARCHIVES
from run import ROOT, find_cases, label, matches

RELEASE = [int(part) for part in keras.__version__.split(".")[:2]]


class Inexpressible(Failure):
    """Keras refuses the file, as `kerf convert` warned that it would."""


def convert(kerf: Path, case: Path, copy: Path) -> str:
    """Returns the command's warnings."""
    command = [kerf, "convert", *model_args(case), "--output", copy]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise (Refusal if done.returncode == 1 else Failure)(done.stderr.strip())
    return done.stderr


def predict(copy: Path, inputs: dict[str, Any]) -> dict[str, Any]:
    try:
        model = keras.saving.load_model(copy)
        arrays = [inputs[f"x{i}"] for i in range(len(inputs))]
        structure = getattr(model, "_inputs_struct", None)
        x = arrays[0] if structure is None else keras.tree.pack_sequence_as(structure, arrays)
        outputs = keras.tree.flatten(model.predict_on_batch(x))
    except Exception as error:  # Keras raises every kind.
        raise Failure(f"Keras says: {str(error).strip()[-400:]}") from error
    return {f"y{i}": np.asarray(y) for i, y in enumerate(outputs)}


def check(kerf: Path, case: Path, copy: Path) -> None:
    spec = read(case / "case.json") if (case / "case.json").is_file() else {}
    warned = convert(kerf, case, copy)
    try:
        outputs = predict(copy, read(case / "input.npz"))
        compare(
            outputs, read(case / "expected.npz"), spec.get("rtol", RTOL), spec.get("atol", ATOL)
        )
    except Failure as failure:
        if "Keras 3 cannot express" in warned:
            raise Inexpressible(warned.strip()) from failure
        raise


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev reopen", description=__doc__)
    add = parser.add_argument
    add("roots", metavar="CASE_OR_FOLDER", nargs="*", type=Path, help="instead of the archives")
    add("--only", metavar="GLOB", action="append", help="matches GROUP/NAME or NAME")
    add("--kerf", metavar="BINARY", type=Path, help="check this one, instead of building the CLI")
    args = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    if not args.kerf:
        subprocess.run([ROOT / "dev", "build", "//cli:kerf"], check=True)
    kerf = (args.kerf or ROOT / "bazel-bin/cli/kerf").resolve()

    verdicts = {Refusal: "refused", Inexpressible: "warned", Failure: "failed"}
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory(prefix="kerf-reopen-") as work:
        for archive in [] if args.roots else ARCHIVES.glob("*.tar.xz"):
            with tarfile.open(archive) as tar:
                tar.extractall(work, filter="data")
        for case in find_cases(args.roots or [Path(work)], "run"):
            if not matches(case, args.only or ["*"]):
                continue
            if case.parent.name == "revised" and RELEASE < [3, 16]:
                continue  # An earlier Keras misreads the originals too.
            try:
                check(kerf, case, Path(work) / "copy.keras")
                counts["passed"] += 1
            except Failure as failure:
                verdict = verdicts[type(failure)]
                print(f"{verdict.upper()} {label(case)}: {failure}", flush=True)
                counts[verdict] += 1
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in ["passed", *verdicts.values()]))
    return 1 if counts["failed"] or not counts["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())
