"""Checks Kerf against the conformance cases, and against the lists of those not yet supported."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from check import MODES, Failure, Kerf, Refusal, verdict
from pack import ARCHIVES

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
DEFAULT_MODES = ("run", "roundtrip", "train", "aot")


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


def run_mode(
    kerf: Kerf, mode: str, roots: Sequence[Path], args: argparse.Namespace
) -> Counter[str]:
    listing = args.lists / f"{mode}.txt"
    entries = listing.read_text().split() if listing.exists() else []
    cases = [case for case in find_cases(roots, mode) if matches(case, args.only)][:: args.every]
    counts: Counter[str] = Counter()
    with ThreadPoolExecutor(max(args.jobs, 1)) as pool:
        for case, failure in zip(cases, pool.map(partial(verdict, kerf, mode), cases)):
            name = label(case)
            if args.prune and failure is None and name in entries:
                entries.remove(name)
                counts["pruned"] += 1
            if problem := complaint(failure, name in entries, listing):
                print(f"FAIL {mode} {name}: {problem}", flush=True)
            elif failure and args.verbose:
                print(f"UNSUPPORTED {mode} {name}: {failure}", flush=True)
            counts["failed" if problem else "unsupported" if failure else "passed"] += 1
    if counts["pruned"]:
        listing.write_text("".join(f"{entry}\n" for entry in entries))
        print(f"Removed {counts['pruned']} from {os.path.relpath(listing)}")
    if cases:
        passed, unsupported = counts["passed"], counts["unsupported"]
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
    add("--verbose", action="store_true", help="say why each unsupported case is refused")
    add("--kerf", metavar="BINARY", type=Path, help="check this one, instead of building the CLI")
    add("--lists", metavar="FOLDER", type=Path, default=HERE / "unsupported", help="of MODE.txt")
    add("--jobs", metavar="N", type=int, default=2)
    add("--timeout", metavar="SECONDS", type=float, default=120, help="per command")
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
    if not args.kerf:
        if subprocess.run([ROOT / "dev", "build", "//cli:kerf"], check=False).returncode:
            print("FAIL the CLI does not build\n0 passed, 1 failed")
            return 1
        args.kerf = ROOT / "bazel-bin/cli/kerf"
    kerf = Kerf(os.path.abspath(args.kerf), argv[split + 1 :], args.timeout)

    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory(prefix="kerf-cases-") as unpacked:
        for archive in [] if args.roots else ARCHIVES.glob("*.tar.xz"):
            with tarfile.open(archive) as tar:
                tar.extractall(unpacked, filter="data")
        for mode in args.mode or DEFAULT_MODES:
            counts += run_mode(kerf, mode, args.roots or [Path(unpacked)], args)
    if not counts:
        print("FAIL no case matches")
        counts["failed"] = 1
    print(f"{counts['passed']} passed, {counts['failed']} failed")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
