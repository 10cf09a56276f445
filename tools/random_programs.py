"""Holds random programs to the interpreter in f64, and shrinks those that fail.

Each is checked after every pass and once compiled, and its gradient against finite differences. The
seed also picks the backend, the vector width, the thread count and the size of the cache.
"""

import argparse
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workspace import build

SEEDS_AT_A_TIME = 100


def check(search: Path, mode: str, seeds: range) -> Counter[str]:
    verdicts: Counter[str] = Counter()
    while (done := verdicts.total()) < len(seeds):
        command = [str(search), mode, str(seeds[done]), str(len(seeds) - done)]
        run = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        sound, fails, report = run.stdout.partition("fails ")
        verdicts.update(line.split()[0] for line in sound.splitlines())
        if run.returncode:
            crash = f"{seeds[verdicts.total()]}: the generator ended with {run.returncode}"
            print("Seed", report if fails else crash, flush=True)
            verdicts["fails"] += 1
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev random", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed (0)")
    parser.add_argument("--count", type=int, default=20_000, help="how many seeds (20000)")
    quicker = parser.add_mutually_exclusive_group()
    quicker.add_argument(
        "--passes-only",
        action="store_true",
        help="generate no code, and interpret what the passes leave. It is much quicker.",
    )
    quicker.add_argument(
        "--code-only",
        action="store_true",
        help="compile each program once, with or without a free size, and check only its results",
    )
    args = parser.parse_args()
    search = build("//tests/runtime:random_search")
    seeds = range(args.first, args.first + args.count)
    shares = [seeds[at : at + SEEDS_AT_A_TIME] for at in range(0, len(seeds), SEEDS_AT_A_TIME)]
    mode = "interpret" if args.passes_only else "run" if args.code_only else "check"
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = sum(pool.map(lambda share: check(search, mode, share), shares), Counter[str]())
    print(f"{verdicts['ill-conditioned']} networks were too ill-conditioned to judge.")
    print(f"{verdicts['matches']} passed, {verdicts['fails']} failed")
    return 1 if verdicts["fails"] else 0


if __name__ == "__main__":
    sys.exit(main())
