"""Runs every test, or the Bazel targets given, and ends with a count of the test cases."""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

from workspace import ROOT, files_under


@dataclass(frozen=True)
class Tally:
    passed: int = 0
    failed: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.passed + other.passed, self.failed + other.failed)

    def __str__(self) -> str:
        return f"{self.passed} passed, {self.failed} failed"

    def given(self, success: bool) -> "Tally":
        """Counts a failure that no test case reported, such as a crash or a leak."""
        return self if success else Tally(self.passed, max(self.failed, 1))


def count_cases(report: Path) -> Tally:
    """Counts the cases that ran in a JUnit report."""
    try:
        cases = list(ElementTree.parse(report).iter("testcase"))
    except (OSError, ElementTree.ParseError):
        return Tally(failed=1)
    ran = [c for c in cases if c.get("status") != "notrun" and c.find("skipped") is None]
    failed = sum(c.find("failure") is not None or c.find("error") is not None for c in ran)
    return Tally(len(ran) - failed, failed)


def count_events(events: Iterable[Mapping[str, Any]]) -> Tally:
    """Counts the test cases in Bazel's build events, and the targets that did not build."""
    total = Tally()
    for event in events:
        if result := event.get("testResult"):
            outputs = result.get("testActionOutput", [])
            uris = [output["uri"] for output in outputs if output["name"] == "test.xml"]
            cases = sum((count_cases(Path(unquote(urlparse(uri).path))) for uri in uris), Tally())
            total += cases.given(result.get("status") == "PASSED")
        elif "completed" in event and not event["completed"].get("success"):
            total += Tally(failed=1)
    return total


def bazel_tests(args: Sequence[str]) -> Tally:
    with tempfile.NamedTemporaryFile("r", prefix="kerf-events-") as events:
        flags = ["--keep_going", f"--build_event_json_file={events.name}"]
        done = subprocess.run([ROOT / "dev", "bazel", "test", *flags, *args], check=False)
        lines = Path(events.name).read_text().splitlines()
    return count_events(map(json.loads, lines)).given(done.returncode == 0)


def python_tests() -> Tally:
    """Each folder's tests can import the modules beside them, and those of tools/."""
    suite = unittest.TestSuite()
    tests = (file for file in files_under(ROOT / "tests") if file.name.endswith("_test.py"))
    for folder in sorted({str(file.parent) for file in tests}):
        suite.addTests(unittest.TestLoader().discover(folder, "*_test.py"))
    result = unittest.TextTestRunner(buffer=True).run(suite)
    failed = len(result.failures) + len(result.errors) + len(result.unexpectedSuccesses)
    return Tally(max(result.testsRun - len(result.skipped) - failed, 0), failed)


def conformance_cases() -> Tally:
    """Runs the project's own cases, and those in the folder that KERF_MORE_CASES names."""
    more = os.environ.get("KERF_MORE_CASES")
    total = Tally()
    for folders in [[], [more]] if more else [[]]:
        command = [str(ROOT / "dev"), "conformance", *folders]
        cases = Tally()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout or ():
                if counts := re.fullmatch(r"(\d+) passed, (\d+) failed\n", line):
                    cases = Tally(*map(int, counts.groups()))
                else:
                    print(line, end="", flush=True)
        total += cases.given(process.returncode == 0)
    return total


def main(args: Sequence[str]) -> int:
    total = bazel_tests(args or ["//..."])
    if not args:
        total += python_tests()
        total += conformance_cases()
    print(total)
    return 1 if total.failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
