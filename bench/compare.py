"""Checks Kerf's answers against Keras's, then times Kerf beside its peers in interleaved rounds."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import fit
import numpy as np
import python_call
import report
from contestants import PEERS, ROOT, Failure, Kerf, Peer, model_folder, output_of, write_missing
from workloads import WORKLOADS, Case

RTOL, ATOL = 1e-4, 1e-6  # The conformance cases' tolerance.
# A peer that takes this many times as long as another in the first round sits the others out.
HOPELESS = 1.6


def check(kerf: Kerf, case: Case) -> None:
    model = model_folder() / case.file("keras")
    with tempfile.TemporaryDirectory() as folder:
        given, output = model.with_suffix(".input.npz"), Path(folder, "output.npz")
        flags = ["--threads", str(case.threads), "--batch-size", str(case.batch), *kerf.flags]
        output_of(kerf.binary, "run", model, "--input", given, "--output", output, *flags)
        got = np.load(output)["y0"]
    want = np.load(model.with_suffix(".expected.npz"))["y0"].astype(np.float64)
    if got.shape != want.shape:
        raise Failure(f"the output has shape {got.shape}, but Keras's has {want.shape}")
    error, limit = np.abs(got - want).max(), RTOL * np.abs(want).max() + ATOL
    if not error <= limit:  # A NaN fails too.
        raise Failure(f"the output differs from Keras's by {error:.3g}; the limit is {limit:.3g}")
    print(f"{case.name} matches Keras (error {error:.3g}, limit {limit:.3g})", file=sys.stderr)


def check_training(kerf: Kerf, case: Case) -> None:
    """Training amplifies rounding, so later steps may differ as much as Keras does from itself."""
    runs = np.loadtxt(model_folder() / case.file("losses"))
    want, spread = runs[0], np.ptp(runs, axis=0)
    with tempfile.TemporaryDirectory() as folder:
        data, history = Path(folder, "data.npz"), Path(folder, "history.json")
        np.savez(data, x0=case.data()[0], y0=case.data()[1])
        command: list[object] = [
            kerf.binary,
            "train",
            model_folder() / case.file("keras"),
            "--data",
            data,
        ]
        command += ["--epochs", len(want), "--batch-size", case.batch, "--no-shuffle", *kerf.flags]
        command += ["--threads", case.threads, "--history", history]
        output_of(*command, "--output", Path(folder, "trained.keras"))
        errors = np.abs(json.loads(history.read_text())["loss"] - want)
    limits = RTOL * np.abs(want).max() + ATOL + np.zeros_like(want)
    limits[1:] = np.maximum(limits, 3 * spread)[1:]
    figures = ", ".join(f"{error:.2g} of {limit:.2g}" for error, limit in zip(errors, limits))
    if not np.all(errors <= limits):
        raise Failure(f"{case.name}'s losses differ from Keras's by {figures} allowed")
    print(f"{case.name} trains as in Keras (errors {figures})", file=sys.stderr)


def overheads_of(peers: Mapping[str, Peer], threads: int) -> dict[str, float]:
    for peer in peers.values():
        peer.open(Case("identity", 1, threads))
    return {name: peer.time(0.3)["median_ms"] for name, peer in peers.items()}


def measure(
    row: report.Row, contestants: Mapping[str, Kerf | Peer], args: argparse.Namespace
) -> None:
    first_calls = {
        name: one.open(row.case).get("first_call_ms") for name, one in contestants.items()
    }
    names = list(contestants)
    for _ in range(args.rounds):
        for name in names:
            figures = contestants[name].time(args.seconds)
            row.times.setdefault(name, []).append(figures["median_ms"])
            if name == "kerf":
                row.flops = figures["flops"]
            if args.costs and len(row.times[name]) == 1:
                start = first_calls[name] or figures["compile_ms"] + figures["first_call_ms"]
                memory = figures["peak_rss_mib"]
                print(f"{row.case.name}, {name}: {start:.0f} ms to start, peak {memory:.0f} MiB")
        limit = HOPELESS * row.net(row.best_peer())
        # Taking turns to go first cancels a steady drift in the machine's speed.
        names = [name for name in reversed(names) if name not in PEERS or row.net(name) < limit]


def compare(cases: Sequence[Case], args: argparse.Namespace) -> list[report.Row]:
    """The cases have one thread count, and every process is kept to that many cores."""
    threads = cases[0].threads
    ours = {"kerf": Kerf(args.kerf, [])}
    if args.llvm:
        ours["llvm"] = Kerf(args.kerf, ["--backend", "llvm"])
    if args.train and not args.no_check:
        write_missing(cases, "losses")
    for case in [] if args.no_check else cases:
        for kerf in ours.values():
            (check_training if args.train else check)(kerf, case)
    if args.check_only:
        return []

    for ending in {PEERS[name].reads for name in args.peer} - {""}:
        write_missing([*cases, Case("identity", 1)], ending)
    peak = 0.0
    peers = {name: Peer(name) for name in args.peer}
    try:
        overheads = {} if args.train else overheads_of(peers, threads)
        rows = [report.Row(case, {}, overheads) for case in cases]
        for row in rows:
            for peer in peers.values() if args.costs else ():
                peer.close()  # Its peak would be that of earlier cases.
            measure(row, {**ours, **peers}, args)
            # Other tenants only ever lower it, so the highest of the run stands for every row.
            peak = max(peak, float(output_of(ROOT / "bazel-bin/bench/fma_peak", threads)))
            for any_row in rows:
                any_row.peak = peak
            print(report.title(row.case), report.table([row]).splitlines()[-1], file=sys.stderr)
        print(f"The FMA peak of {threads} threads is {peak:.0f} GFLOP/s", file=sys.stderr)
        return rows
    finally:
        for peer in peers.values():
            peer.close()


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("workloads", metavar="WORKLOAD", nargs="*", help=f"default: {', '.join(WORKLOADS)}")
    add("--peer", choices=PEERS, action="append", help="default: all")
    add("--train", action="store_true", help="time a training step instead of inference")
    add("--fit", metavar="FOLDER", type=Path, help="instead, train on Fashion-MNIST's files there")
    add("--python", action="store_true", help="instead, time predict from Python and from C++")
    add("--batch", metavar="N", type=int, action="append", help="default: 1 and 32")
    add("--threads", metavar="N", type=int, action="append", help="default: 2 and 1; 2 to train")
    add("--rounds", metavar="N", type=int, default=5)
    add("--seconds", metavar="S", type=float, default=0.5, help="of each turn")
    add("--llvm", action="store_true", help="also time --backend llvm")
    add(
        "--costs", action="store_true", help="also print the time to a first result, and the memory"
    )
    add("--docs", action="store_true", help="write the results into docs/performance.md")
    add("--check-only", action="store_true", help="compare with Keras, and time nothing")
    add("--no-check", action="store_true", help="only time, as after a run with --check-only")
    add("--kerf", metavar="BINARY", type=Path, help="use this one, instead of building the CLI")
    args = parser.parse_intermixed_args()

    able = [name for name, kind in PEERS.items() if not (args.train and kind.reads)]
    cores = len(os.sched_getaffinity(0))
    args.workloads = args.workloads or list(WORKLOADS)
    args.peer = args.peer or able
    args.threads = args.threads or sorted({min(2, cores), *([] if args.train else [1])})[::-1]
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"no workload is called {unknown[0]}; choose from {', '.join(WORKLOADS)}")
    if unable := [name for name in args.peer if name not in able]:
        parser.error(f"{unable[0]} does not train")
    if min(args.rounds, args.seconds, *args.threads, *args.batch or []) <= 0:
        parser.error("--rounds, --seconds, --threads and --batch must be positive")
    if max(args.threads) > cores:
        parser.error(f"--threads can be at most {cores} here")
    if args.docs and len(args.workloads) < len(WORKLOADS):
        parser.error("--docs needs all the workloads")
    if args.kerf and not (args.kerf.is_file() and os.access(args.kerf, os.X_OK)):
        parser.error(f"not an executable: {args.kerf}")
    return args


def main() -> None:
    args = parse()
    if args.python:
        python_call.race(args.rounds)
        return
    targets = ["//bench:fma_peak", *([] if args.kerf else ["//cli:kerf"])]
    subprocess.run([ROOT / "dev", "build", *targets], check=True)
    args.kerf = (args.kerf or ROOT / "bazel-bin/cli/kerf").absolute()
    rows, cores = [], sorted(os.sched_getaffinity(0))
    if args.fit:
        os.sched_setaffinity(0, cores[: args.threads[0]])
        fit.race(args.kerf, args.fit, args.peer, args.threads[0])
        return

    write_missing([Case(name, 1) for name in args.workloads], "keras")
    for threads in args.threads:
        os.sched_setaffinity(0, cores[:threads])
        cases = [
            Case(name, batch or WORKLOADS[name].train_batch, threads, args.train)
            for batch in args.batch or ([0] if args.train else [1, 32])
            for name in args.workloads
        ]
        rows += compare(cases, args)
    for heading, group in report.sections(rows).items():
        print(f"{heading}\n{report.table(group)}{report.means(group)}\n")
    if args.docs:
        report.write_docs(rows)


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"FAIL {failure}")
    except subprocess.CalledProcessError as error:  # ./dev has said why.
        sys.exit(error.returncode)
