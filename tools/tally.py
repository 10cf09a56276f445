"""Counts of tests, and the lines in which every runner reports them:

SKIP name: reason
1 skipped
20 passed, 0 failed
"""

import re
import subprocess
import sys
import unittest
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from workspace import CORES


@dataclass(frozen=True)
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: tuple[str, ...] = ()

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.passed + other.passed, self.failed + other.failed, self.skipped + other.skipped
        )

    def given(self, success: bool) -> "Tally":
        """Counts a failure that no test case reported, such as a crash or a leak."""
        return self if success else replace(self, failed=max(self.failed, 1))

    def report(self) -> int:
        """Prints the counts, and returns the exit status that goes with them."""
        for test in self.skipped:
            print("SKIP", *test.split())
        print(f"{len(self.skipped)} skipped\n{self.passed} passed, {self.failed} failed")
        return 1 if self.failed else 0


def skip(name: str, reason: object) -> Tally:
    return Tally(skipped=(f"{name}: {reason}",))


def fail(name: str, reason: object) -> Tally:
    print(f"FAIL {name}: {reason}", flush=True)
    return Tally(failed=1)


def total(tallies: Iterable[Tally]) -> Tally:
    return sum(tallies, Tally())


def of_suite(suite: unittest.TestSuite) -> Tally:
    """Runs Python tests, and prints only their failures."""
    result = unittest.TestResult()
    result.buffer = True
    suite.run(result)
    sys.stdout.flush()
    failures = [*result.failures, *result.errors]
    failures += [(test, "it was expected to fail") for test in result.unexpectedSuccesses]
    skips = [*result.skipped, *((test, "expected to fail") for test, _ in result.expectedFailures)]
    return (
        Tally(passed=max(result.testsRun - len(skips) - len(failures), 0))
        + total(fail(test.id(), why) for test, why in failures)
        + total(skip(test.id(), why) for test, why in skips)
    )


def of_command(command: Sequence[object]) -> Tally:
    """Runs a command that ends with a report, and passes its other output on."""
    words = list(map(str, command))
    counts, skipped = None, []
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, errors="replace") as process:
        for line in process.stdout or ():
            if found := re.fullmatch(r"(\d+) passed, (\d+) failed\n", line):
                counts = int(found[1]), int(found[2])
            elif line.startswith("SKIP "):
                skipped.append(line.removeprefix("SKIP ").strip())
            elif not re.fullmatch(r"\d+ skipped\n", line):
                print(line, end="", flush=True)
    tally = Tally(*(counts or (0, 0)), tuple(skipped))
    if not tally.failed and (process.returncode or not counts):
        how = f"exited with {process.returncode}" + ("" if counts else ", and gave no counts")
        tally += fail(" ".join(words), how)
    return tally


def of_commands(commands: Iterable[Sequence[object]]) -> Tally:
    """Runs one on each core at a time."""
    with ThreadPoolExecutor(CORES) as pool:
        return total(pool.map(of_command, commands))
