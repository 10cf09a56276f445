"""Checks Kerf against ONNX and ONNX Runtime.

nodes    ONNX's node tests
written  the conformance cases, written as ONNX
own      the files *_test.py beside this one
"""

import argparse
import multiprocessing
import sys
import tempfile
from collections import Counter
from fnmatch import fnmatchcase
from multiprocessing.connection import wait
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "conformance"))
import node_cases
import tally
import written_cases
from pack import unpack_all
from workspace import CORES, ROOT

HERE = Path(__file__).resolve().parent
SAMPLE_STEP = 7


def outcomes(check, cases):
    """Each case has a process of its own, so that a crash is one failure."""
    fork = multiprocessing.get_context("fork")
    waiting, running = list(cases.items())[::-1], {}
    while waiting or running:
        while waiting and len(running) < CORES:
            name, case = waiting.pop()
            ours, theirs = fork.Pipe(duplex=False)
            process = fork.Process(target=lambda: theirs.send(check(case)))  # noqa: B023
            process.start()
            theirs.close()
            running[ours] = name, process
        for pipe in wait(list(running)):
            name, process = running.pop(pipe)
            try:
                yield pipe.recv()
            except EOFError:
                yield tally.fail(name, "it crashed")
            process.join()


def run(part, check, cases, args):
    """An outcome is a tally, or else why the case cannot pass."""
    names = [name for name in sorted(cases) if any(fnmatchcase(name, g) for g in args.only or "*")]
    chosen = {name: cases[name] for name in names[:: SAMPLE_STEP if args.sample else 1]}
    results = list(outcomes(check, chosen))
    counts = tally.total(result for result in results if not isinstance(result, str))
    for cause, count in Counter(x for x in results if isinstance(x, str)).most_common():
        print(f"{count:5} {cause}")
    print(f"{part}: {counts.passed} of {len(chosen)} pass")
    return counts


def main():
    parser = argparse.ArgumentParser(
        "./dev onnx", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("part", nargs="?", choices=("nodes", "written", "own"), help="by default, all")
    add("--sample", action="store_true", help="only the part that ./dev test runs")
    add("--only", metavar="GLOB", action="append", help="only the cases of this name")
    add("--cases", metavar="FOLDER", type=Path, help="conformance cases in place of the project's")
    add("--write-nodes", metavar="FOLDER", type=Path, help="only write the node tests' models")
    args = parser.parse_args()
    if args.write_nodes:
        for name, case in node_cases.cases().items():
            (args.write_nodes / name).write_bytes(case.model.SerializeToString())
        return 0
    counts = tally.Tally()
    if args.part in (None, "nodes"):
        counts += run("nodes", node_cases.check, node_cases.cases(), args)
    if args.part in (None, "written"):
        with tempfile.TemporaryDirectory(prefix="kerf-cases-") as folder:
            inputs = (args.cases or unpack_all(Path(folder))).rglob("input.npz")
            cases = {written_cases.label(file.parent): file.parent for file in inputs}
            counts += run("written", written_cases.check, cases, args)
    if args.part in (None, "own"):
        runner = sys.executable, ROOT / "tools/run_module.py"
        counts += tally.of_commands([*runner, file] for file in sorted(HERE.glob("*_test.py")))
    return counts.report()


if __name__ == "__main__":
    sys.exit(main())
