"""Checks Kerf's outputs against Keras's, then times Kerf beside a peer in interleaved rounds."""

import argparse
import functools
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from peers import INFERENCE_ONLY, PEERS
from workloads import WORKLOADS

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
RTOL, ATOL = 1e-4, 1e-6  # The conformance cases' tolerance.


class Failure(Exception):
    """Why a workload has no result."""


@dataclass(frozen=True)
class Row:
    workload: str
    peer: str
    train: bool

    def __str__(self) -> str:
        return f"{self.workload} {'training' if self.train else 'inference'}"


DEFAULT_ROWS = Row("resnet50", "onnxruntime", train=False), Row("cnn", "tensorflow", train=True)


def output_of(*command: object) -> str:
    """Peers log a great deal, so stderr is shown only on failure."""
    words = list(map(str, command))
    environment = {**os.environ, "KERAS_BACKEND": "jax", "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Failure(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr.strip()}")
    return done.stdout


@functools.cache
def environment_for(peer: str) -> Path:
    name = "tensorflow" if peer in ("tensorflow", "tflite") else "peers"
    return Path(subprocess.check_output([ROOT / "dev", "environment", name], text=True).strip())


def model_file(workload: str) -> Path:
    """Has Keras write the workload and its answers, unless they are in the cache."""
    recipe = (HERE / "workloads.py").read_bytes() + (ROOT / "tools/peers.txt").read_bytes()
    folder = Path(os.environ["KERF_CACHE"], f"workloads-{hashlib.sha256(recipe).hexdigest()[:12]}")
    path = folder / f"{workload}.keras"
    if not path.exists():
        python = environment_for("jax") / "bin/python"
        print(f"Writing {path}", file=sys.stderr)
        output_of(python, "-s", HERE / "workloads.py", folder, workload)
    return path


def check(kerf: Path, workload: str, threads: int) -> None:
    model = model_file(workload)
    with tempfile.TemporaryDirectory() as folder:
        given, output = model.with_suffix(".input.npz"), Path(folder, "output.npz")
        output_of(kerf, "run", model, "--input", given, "--output", output, "--threads", threads)
        got = np.load(output)["y0"]
    want = np.load(model.with_suffix(".expected.npz"))["y0"].astype(np.float64)
    if got.shape != want.shape:
        raise Failure(f"the output has shape {got.shape}, but Keras's has {want.shape}")
    error, limit = np.abs(got - want).max(), RTOL * np.abs(want).max() + ATOL
    if not error <= limit:  # A NaN fails too.
        raise Failure(f"the output differs from Keras's by {error:.3g}; the limit is {limit:.3g}")
    print(f"{workload} matches Keras (error {error:.3g}, limit {limit:.3g})", flush=True)


def measure(kerf: Path, row: Row, threads: int, rounds: int) -> None:
    batch = WORKLOADS[row.workload].train_batch if row.train else 1
    flags = ["--threads", threads, *(["--train"] if row.train else [])]
    python = environment_for(row.peer) / "bin/python"
    commands = {
        "kerf": [kerf, "bench", model_file(row.workload), "--batch", batch, *flags, "--json"],
        row.peer: [python, "-s", HERE / "peers.py", row.peer, row.workload, *flags],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for index in range(rounds):
        # Taking turns to go first cancels a steady drift in the machine's speed.
        for name in reversed(commands) if index % 2 else commands:
            output = output_of(*commands[name])
            times[name].append(json.loads(output[output.index("{") :])["median_ms"])
    ratios = [ours / theirs for ours, theirs in zip(times["kerf"], times[row.peer])]
    medians = ", ".join(f"{name} {median(values):.4g} ms" for name, values in times.items())
    print(
        f"{row}, batch {batch}, {threads} threads: {medians},"
        f" ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f} in {rounds} rounds)",
        flush=True,
    )


def parse() -> tuple[argparse.Namespace, list[Row]]:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog="With no workload: " + ", and ".join(f"{r} beside {r.peer}" for r in DEFAULT_ROWS),
    )
    add = parser.add_argument
    add("workloads", metavar="WORKLOAD", nargs="*", help=", ".join(WORKLOADS))
    add("--peer", choices=PEERS, action="append", help="default: onnxruntime; tensorflow to train")
    add("--train", action="store_true", help="time a training step instead of inference at batch 1")
    add("--threads", metavar="N", type=int, default=2)
    add("--rounds", metavar="N", type=int, default=5)
    add("--check-only", action="store_true", help="compare with Keras, and time nothing")
    add("--kerf", metavar="BINARY", type=Path, help="use this one, instead of building the CLI")
    args = parser.parse_intermixed_args()

    peers = args.peer or ["tensorflow" if args.train else "onnxruntime"]
    cores = len(os.sched_getaffinity(0))
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"no workload is called {unknown[0]}; choose from {', '.join(WORKLOADS)}")
    if not args.workloads and (args.peer or args.train):
        parser.error("--peer and --train need a workload")
    if args.train and (unable := [peer for peer in peers if peer in INFERENCE_ONLY]):
        parser.error(f"{unable[0]} does not train")
    if args.rounds < 1 or not 1 <= args.threads <= cores:
        parser.error(f"--rounds must be at least 1, and --threads from 1 to {cores}")
    if args.kerf and not (args.kerf.is_file() and os.access(args.kerf, os.X_OK)):
        parser.error(f"not an executable: {args.kerf}")
    rows = [Row(workload, peer, args.train) for workload in args.workloads for peer in peers]
    return args, rows or list(DEFAULT_ROWS)


def main() -> int:
    args, rows = parse()
    if not args.kerf:
        subprocess.run([ROOT / "dev", "build", "//cli:kerf"], check=True)
    kerf = (args.kerf or ROOT / "bazel-bin/cli/kerf").absolute()
    # Both sides inherit the same cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])

    status = 0
    for workload in dict.fromkeys(row.workload for row in rows):
        try:
            check(kerf, workload, args.threads)
            for row in rows:
                if row.workload == workload and not args.check_only:
                    measure(kerf, row, args.threads, args.rounds)
        except Failure as failure:
            print(f"FAIL {workload}: {failure}", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:  # ./dev has said why.
        sys.exit(error.returncode)
