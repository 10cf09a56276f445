"""Checks Kerf beside the newest Keras, which writes the cases anew and reopens Kerf's copies.

Meanwhile tests/python/with_keras.py uses the Python module in one process with that Keras.
"""

import argparse
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path += [str(Path(__file__).parents[2] / "tools"), str(Path(__file__).with_name("generate"))]
from check import Irrelevant, Kerf, verdict
from groups import recipes
from oracle import write_case
from recipe import Recipe
from reopen import JAX_FAULTS, reopen
from run import DEFAULT_MODES, HERE, TIMEOUT, built_kerf, find_cases, label, matches
from tally import Tally, fail, of_command, skip, total
from workspace import CORES, ROOT

# A little of each group, and what Keras 3.16 changed.
SAMPLE = [
    "core/activation_*",
    "core/embedding",
    "conv/conv2d_transpose_same",
    "conv/batch_norm",
    "sequence/bidirectional",
    "sequence/mask_zero_stacked_rnns",
    "sequence/mask_zero_mha",
    "graph/sequential*",
    "graph/nested_multi_io",
    "graph/dict_io",
    "graph/resnet",
    "ops/activations",
    "ops/indexing",
    "options/lora",
    "train/resume_adam",
    "train/schedule_cosine",
    "train/loss_weights_dict",
    "train/metrics_sparse",
    "train/gradient_gru",
    "revised/binding_flags",
    "revised/stacked",
    "revised/sparse*",
    "revised/tversky",
]


def write(recipe: Recipe, case: Path, seed: int) -> None:
    """Keeps a case that an earlier run has finished."""
    marker = case / f".seed-{seed}"
    if not marker.exists():
        write_case(recipe, case / "model.keras", seed)
        marker.touch()


def in_every_mode(kerf: Path, case: Path) -> Tally:
    verdicts = {
        f"{mode} {label(case)}": verdict(Kerf(str(kerf), [], TIMEOUT), mode, case)
        for mode in DEFAULT_MODES
        if find_cases([case], mode)
    }
    return total(
        fail(name, why) if why else Tally(passed=1)
        for name, why in verdicts.items()
        if not isinstance(why, Irrelevant)
    )


def check(kerf: Path, folder: Path, args: argparse.Namespace) -> Tally:
    """Keras works in this thread, and the other processes on the cores that are left."""
    commands: list[list[object]] = []
    if not args.only:
        module = [sys.executable, "-B", ROOT / "tests/python/with_keras.py", "jax"]
        commands.append([*module, "keras"])
        if not args.sample:
            commands.append([*module, "kerf"])
            commands.append([sys.executable, "-B", HERE / "reopen.py", "--kerf", kerf])
    globs = args.only or (SAMPLE if args.sample else ["*"])
    cases = {folder / name: recipe for name, recipe in recipes().items()}
    counts = total(
        fail(glob, "no case matches")
        for glob in globs
        if not any(matches(case, [glob]) for case in cases)
    )
    with ThreadPoolExecutor(CORES) as pool:
        pending = [pool.submit(of_command, command) for command in commands]
        for case in (case for case in cases if matches(case, globs)):
            try:
                write(cases[case], case, args.seed)
            except Exception as error:  # Keras raises every kind.
                name, fault = f"write {label(case)}", JAX_FAULTS.get(label(case))
                counts += skip(name, fault) if fault else fail(name, repr(error))
                continue
            pending.append(pool.submit(in_every_mode, kerf, case))
            counts += reopen(kerf, case)
        return counts + total(future.result() for future in pending)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev keras", description=__doc__)
    part = parser.add_mutually_exclusive_group().add_argument
    part("--sample", action="store_true", help="only the part that ./dev test runs")
    part("--only", metavar="GLOB", action="append", help="only these cases: GROUP/NAME or NAME")
    add = parser.add_argument
    add("--seed", metavar="N", type=int, default=0, help="of the cases' sizes and weights")
    add("--keep", metavar="FOLDER", type=Path, help="keep the cases here, and use those that are")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    kerf = built_kerf("//python:kerf")
    with tempfile.TemporaryDirectory(prefix="kerf-cases-") as folder:
        return check(kerf, Path(args.keep or folder).resolve(), args).report()


if __name__ == "__main__":
    sys.exit(main())
