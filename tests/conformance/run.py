"""Checks Kerf against the conformance cases, and against the lists of those not yet supported."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tools"))
from check import MODES, Failure, Irrelevant, Kerf, Refusal, verdict
from pack import unpack_all
from tally import Tally, fail, skip
from workspace import CORES, ROOT

HERE = Path(__file__).resolve().parent
TIMEOUT = 120
DEFAULT_MODES = ("run", "roundtrip", "train", "aot", "sizes")


def built_kerf(*other_targets: str) -> Path:
    command = [str(ROOT / "dev"), "build", "//cli:kerf", *other_targets]
    if subprocess.run(command, check=False).returncode:
        sys.exit(fail("Kerf", "it does not build").report())
    return ROOT / "bazel-bin/cli/kerf"


def label(case: Path) -> str:
    return f"{case.parent.name}/{case.name}"


def find_cases(roots: Sequence[Path], mode: str) -> list[Path]:
    marker = "train.npz" if mode == "train" else "input.npz"
    return sorted({file.parent for root in roots for file in root.resolve().rglob(marker)})


def matches(case: Path, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for name in (label(case), case.name) for glob in globs)


def complaint(failure: Failure | None, listed: bool, listing: Path) -> str | None:
    """What is wrong with a case's outcome, given whether it is listed as unsupported."""
    if not listed:
        return str(failure) if failure else None
    if failure is None:
        return f"now passes: remove it from {os.path.relpath(listing)}, or use --prune"
    if isinstance(failure, Refusal):
        return None
    return f"an unsupported case must be refused with status 1 and a message, but {failure}"


def run_mode(kerf: Kerf, mode: str, roots: Sequence[Path], args: argparse.Namespace) -> Tally:
    listing = args.lists / f"{mode}.txt"
    entries = listing.read_text().split() if listing.exists() else []
    cases = [case for case in find_cases(roots, mode) if matches(case, args.only)][:: args.every]
    counts, pruned = Tally(), 0
    with ThreadPoolExecutor(max(args.jobs, 1)) as pool:
        for case, failure in zip(list(cases), pool.map(partial(verdict, kerf, mode), cases)):
            if isinstance(failure, Irrelevant):
                cases.remove(case)
                continue
            name = label(case)
            if args.prune and failure is None and name in entries:
                entries.remove(name)
                pruned += 1
            if problem := complaint(failure, name in entries, listing):
                counts += fail(f"{mode} {name}", problem)
            else:
                counts += skip(f"{mode} {name}", failure) if failure else Tally(passed=1)
    if pruned:
        listing.write_text("".join(f"{entry}\n" for entry in entries))
        print(f"Removed {pruned} from {os.path.relpath(listing)}")
    if cases:
        passed, unsupported = counts.passed, len(counts.skipped)
        print(f"{mode}: {passed} of {len(cases)} cases match Keras, {unsupported} are unsupported")
    return counts


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev conformance",
        description=__doc__,
        epilog="Flags after -- go to each kerf command that compiles.",
    )
    add = parser.add_argument
    add("roots", metavar="CASE_OR_FOLDER", nargs="*", type=Path, help="instead of the archives")
    add("--mode", choices=MODES, action="append", help=f"default: {', '.join(DEFAULT_MODES)}")
    add("--only", metavar="GLOB", action="append", help="matches GROUP/NAME or NAME")
    add("--every", metavar="N", type=int, default=1, help="take only each Nth case")
    add("--prune", action="store_true", help="remove the cases that now pass from the lists")
    add("--kerf", metavar="BINARY", type=Path, help="check this one, instead of building the CLI")
    add("--lists", metavar="FOLDER", type=Path, default=HERE / "unsupported", help="of MODE.txt")
    add("--jobs", metavar="N", type=int, default=CORES)
    add("--timeout", metavar="SECONDS", type=float, default=TIMEOUT, help="per command")
    args = parser.parse_intermixed_args(argv)
    if missing := [str(root) for root in args.roots if not root.is_dir()]:
        parser.error(f"not a folder: {', '.join(missing)}")
    if args.kerf and not (args.kerf.is_file() and os.access(args.kerf, os.X_OK)):
        parser.error(f"not an executable: {args.kerf}")
    if args.every < 1:
        parser.error("--every must be positive")
    args.only = args.only or ["*"]
    return args


def main(argv: list[str]) -> int:
    split = argv.index("--") if "--" in argv else len(argv)
    args = parse(argv[:split])
    kerf = Kerf(os.path.abspath(args.kerf or built_kerf()), argv[split + 1 :], args.timeout)

    counts = Tally()
    with tempfile.TemporaryDirectory(prefix="kerf-cases-") as unpacked:
        roots = args.roots or [unpack_all(Path(unpacked))]
        for mode in args.mode or DEFAULT_MODES:
            counts += run_mode(kerf, mode, roots, args)
    if counts == Tally():
        counts = fail("the selection", "no case matches")
    return counts.report()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
