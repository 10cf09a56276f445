"""Checks Kerf's answers against Keras's, then times Kerf beside its peers in interleaved rounds."""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import fit
import python_call
import report
from checks import check_inference, check_training
from contestants import (
    CLI,
    HERE,
    KEEP_MEMORY,
    PEERS,
    ROOT,
    Contestant,
    Failure,
    Kerf,
    Peer,
    batch_file,
    model_folder,
    output_of,
    write_missing,
)
from results import Results, Row
from rounds import BACKENDS, KERF, LONG_MS, Race, Setting, net_ms, thread_counts
from workloads import FIRST_SET, SECOND_SET, WORKLOADS, Case

RESULTS = HERE / "results"
Field = dict[Setting, Contestant]


def processor(cores: int) -> str:
    """A virtual machine's model name may say little, so the compiler names the core's design."""
    gcc = Path(os.environ["KERF_TOOLCHAIN"], "bin/x86_64-conda-linux-gnu-gcc")
    design = re.findall(r"-march=\s+(\S+)", output_of(gcc, "-march=native", "-Q", "--help=target"))
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = " ".join(re.sub(r"\((R|TM)\)|CPU|Processor|@.*", "", model[0]).split())
    return f"{name} ({design[0]}), {cores} core{'s' * (cores > 1)}"


def flops_of(case: Case) -> float:
    command = [CLI, "bench", model_folder() / case.file("keras"), "--input", batch_file(case)]
    report = output_of(*command, *["--train"] * case.train, "--seconds", 1e-6, "--json")
    return float(json.loads(report)["flops"])


def settings_of(names: Sequence[str], cores: int) -> list[Setting]:
    return [
        Setting(name, mode, threads)
        for threads in thread_counts(cores)
        for name in names
        for mode in (PEERS[name].modes if name in PEERS else [""])
    ]


@contextmanager
def field_of(args: argparse.Namespace) -> Iterator[Field]:
    with ExitStack() as stack:
        code, variables = Path(os.environ["KERF_CACHE"], "peer-code"), KEEP_MEMORY
        if args.costs:  # Those would hide the time to compile, and raise the peak of memory.
            code, variables = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        field: Field = {}
        for setting in settings_of([KERF, *args.backend, *args.peer], args.cores):
            field[setting] = Peer(setting, variables, code) if setting.is_peer else Kerf(setting)
            stack.callback(field[setting].close)
        yield field


def turn(contestant: Contestant, seconds: float) -> float:
    figures = contestant.time(seconds)
    return float(f"{net_ms(figures['median_ms'], figures.get('overhead_ms', 0)):.4g}")


def first_round(case: Case, field: Field, args: argparse.Namespace) -> dict[Setting, float]:
    """Opens the case in each setting that is worth trying, and gives that a turn."""
    race = Race([{}])
    turns = race.rounds[0]
    # The hopeless come late and are closed at once, since together they would fill the memory.
    for threads in thread_counts(args.cores):
        for name in [KERF, *reversed(args.peer), *args.backend]:
            modes = [one for one in field if (one.name, one.threads) == (name, threads)]
            modes = list(filter(race.is_worth_trying, modes))
            with ThreadPoolExecutor(args.cores) as pool:  # Nothing is being timed meanwhile.
                list(pool.map(lambda setting: field[setting].open(case), modes))
            for setting in modes:
                turns[setting] = turn(field[setting], args.seconds)
                if turns[setting] >= LONG_MS:  # That was one call, and perhaps still a cold one.
                    turns[setting] = turn(field[setting], args.seconds)
            for setting in turns.keys() - race.contenders() if len(turns) > 1 else ():
                field[setting].close()
    return turns


def measure(case: Case, field: Field, args: argparse.Namespace) -> Row:
    flops, race = flops_of(case), Race([first_round(case, field, args)])
    deadline = math.inf
    while not race.is_settled(args.rounds) and time.monotonic() < deadline:
        if len(race.rounds) == args.rounds:
            deadline = time.monotonic() + args.patience
        running = race.contenders()
        for setting in running:
            if not field[setting].process:
                field[setting].open(case)
        # Taking turns to go first cancels a steady drift in the machine's speed.
        order = running[::-1] if len(race.rounds) % 2 else running
        race.rounds.append({setting: turn(field[setting], args.seconds) for setting in order})
    return Row(case, race, race.is_settled(args.rounds), flops)


def print_costs(case: Case, field: Field, cores: int) -> None:
    for setting, contestant in field.items():
        if setting.threads == cores:
            start = contestant.open(case)["first_call_ms"]
            memory = contestant.time(0.5)["peak_rss_mib"]
            contestant.close()  # Its peak would count for later cases.
            name = f"{setting.name} {setting.mode}".strip()
            print(f"{case.name}, {name}: {start:.0f} ms for the first call, peak {memory:.0f} MiB")


def check(cases: Sequence[Case], args: argparse.Namespace) -> None:
    if args.train:
        write_missing(cases, "losses")
    for case in cases:
        for setting in settings_of([KERF, *args.backend], args.cores):
            (check_training if args.train else check_inference)(setting, case)


def compare(cases: Sequence[Case], args: argparse.Namespace) -> None:
    for ending in {ending for name in args.peer for ending in PEERS[name].reads}:
        write_missing([*cases, Case("identity", 1)], ending)
    results = Results(processor(args.cores))
    if args.docs and results.path(RESULTS).exists():
        results = Results.load(results.path(RESULTS))
    with field_of(args) as field:
        for case in cases:
            if args.costs:
                print_costs(case, field, args.cores)
                continue
            row = measure(case, field, args)
            results.add(row)
            # Other tenants only ever lower it, so the highest stands for every row.
            peak = float(output_of(ROOT / "bazel-bin/bench/fma_peak", args.cores))
            results.peak = max(results.peak, peak)
            line = report.table([row], results.peak).splitlines()[-1]
            print(f"{report.title(case)}, {len(row.race.rounds)} rounds {line}", file=sys.stderr)
            if args.docs:  # After each row, so that an interrupted run loses little.
                results.save(RESULTS)
                everywhere = list(map(Results.load, sorted(RESULTS.glob("*.jsonl"))))
                report.write_docs(ROOT, results, everywhere)
    for heading, rows in report.sections(results).items():
        print(f"{heading}\n{report.section(rows, results)}")
    if results.rows:
        print(report.summary([results]))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("workloads", metavar="WORKLOAD", nargs="*", help=f"default: {', '.join(FIRST_SET)}")
    add("--second-set", action="store_true", help=f"by default run {', '.join(SECOND_SET)}")
    add("--peer", choices=PEERS, action="append", help="default: all")
    add("--backend", choices=BACKENDS, action="append", help="a column for it; default: onednn")
    add("--train", action="store_true", help="time a training step instead of inference")
    add("--fit", metavar="FOLDER", type=Path, help="instead, train on Fashion-MNIST's files there")
    add("--python", action="store_true", help="instead, time predict from Python and from C++")
    add("--costs", action="store_true", help="instead, print the first call's time, and the memory")
    add("--batch", metavar="N", type=int, action="append", help="default: 1 and 32")
    add("--cores", metavar="N", type=int, help="keep every process to this many; default: 2")
    add("--rounds", metavar="N", type=int, default=9, help="at least; default: 9")
    add("--seconds", metavar="S", type=float, default=0.1, help="of each turn; default: 0.1")
    add("--patience", metavar="S", type=float, default=30, help="for more rounds; default: 30")
    add("--docs", action="store_true", help="keep the results in bench/results, and in the docs")
    add("--check-only", action="store_true", help="compare with Keras, and time nothing")
    add("--no-check", action="store_true", help="only time, as after a run with --check-only")
    args = parser.parse_intermixed_args()

    able = [name for name, kind in PEERS.items() if not (args.train and kind.reads)]
    cores = len(os.sched_getaffinity(0))
    args.workloads = args.workloads or list(SECOND_SET if args.second_set else FIRST_SET)
    args.peer = args.peer or able
    args.backend = args.backend or ["onednn"]
    args.cores = min(2, cores) if args.cores is None else args.cores
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"no workload is called {unknown[0]}; choose from {', '.join(WORKLOADS)}")
    if unable := [name for name in args.peer if name not in able]:
        parser.error(f"{unable[0]} does not train")
    if args.train and (second := [name for name in args.workloads if name in SECOND_SET]):
        parser.error(f"{second[0]} is for inference only; --train takes {', '.join(FIRST_SET)}")
    if min(args.rounds, args.seconds, args.patience, args.cores, *args.batch or []) <= 0:
        parser.error("--rounds, --seconds, --patience, --cores and --batch must be positive")
    if args.cores > cores:
        parser.error(f"--cores can be at most {cores} here")
    needed = [name for name in able if args.train or PEERS[name].reads]
    if args.docs and (absent := [name for name in needed if name not in args.peer]):
        parser.error(f"--docs needs --peer {absent[0]} too, which may be the fastest")
    return args


def main() -> None:
    args = parse()
    targets = ["//bench:fma_peak", "//bench:timed_calls", "//cli:kerf"]
    subprocess.run([ROOT / "dev", "build", *targets, *["//python:kerf"] * args.python], check=True)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.cores])
    if args.python:
        python_call.race(args.rounds, args.cores)
        return
    if args.fit:
        fit.race(CLI, args.fit, args.peer, args.cores)
        return

    cases = [
        Case(name, batch or WORKLOADS[name].train_batch, args.train)
        for batch in args.batch or ([0] if args.train else [1, 32])
        for name in args.workloads
    ]
    write_missing(cases, "keras")
    if not args.no_check:
        check(cases, args)
    if not args.check_only:
        compare(cases, args)


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"FAIL {failure}")
    except subprocess.CalledProcessError as error:  # ./dev has said why.
        sys.exit(error.returncode)
