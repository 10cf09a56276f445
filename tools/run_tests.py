"""Runs every test, or the Bazel targets given, and ends with a count of the test cases."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

import tally
from tally import Tally
from workspace import ROOT, files_under

DEV = ROOT / "dev"
OWN_RUNNERS = ("backend", "onnx")  # Folders of tests that need other environments.


def count_case(case: ElementTree.Element) -> Tally:
    if case.find("failure") is not None or case.find("error") is not None:
        return Tally(failed=1)
    name = f"{case.get('classname')}.{case.get('name')}"
    if (skipped := case.find("skipped")) is not None:
        return tally.skip(name, skipped.get("message", "skipped"))
    return tally.skip(name, "disabled") if case.get("status") == "notrun" else Tally(passed=1)


def count_cases(report: Path) -> Tally:
    """Counts the cases in a JUnit report."""
    try:
        return tally.total(map(count_case, ElementTree.parse(report).iter("testcase")))
    except (OSError, ElementTree.ParseError):
        return Tally(failed=1)


def count_events(events: Iterable[Mapping[str, Any]]) -> Tally:
    """Counts the test cases in Bazel's build events, and the targets that did not build."""
    total = Tally()
    for event in events:
        if result := event.get("testResult"):
            outputs = result.get("testActionOutput", [])
            uris = [output["uri"] for output in outputs if output["name"] == "test.xml"]
            cases = tally.total(count_cases(Path(unquote(urlparse(uri).path))) for uri in uris)
            total += cases.given(result.get("status") == "PASSED")
        elif "completed" in event and not event["completed"].get("success"):
            total += Tally(failed=1)
    return total


def bazel_tests(args: Sequence[str]) -> Tally:
    with tempfile.NamedTemporaryFile("r", prefix="kerf-events-") as events:
        flags = ["--keep_going", f"--build_event_json_file={events.name}"]
        done = subprocess.run([DEV, "bazel", "test", *flags, *args], check=False)
        lines = Path(events.name).read_text().splitlines()
    return count_events(map(json.loads, lines)).given(done.returncode == 0)


def python_tests() -> Tally:
    """Each file has a process of its own. The largest start first, lest one run on alone."""
    files = [file for file in files_under(ROOT / "tests") if file.name.endswith("_test.py")]
    files = [file for file in files if file.parent.name not in OWN_RUNNERS]
    files.sort(key=lambda file: file.stat().st_size, reverse=True)
    runner = sys.executable, "-B", "-E", "-s", ROOT / "tools/run_module.py"
    return tally.of_commands([*runner, file] for file in files)


def conformance_cases() -> Tally:
    """Runs the project's own cases, and those in the folder that KERF_MORE_CASES names."""
    counts = tally.of_command([DEV, "conformance"])
    if more := os.environ.get("KERF_MORE_CASES"):
        counts += tally.of_command([DEV, "conformance", more])
    return counts


SUITES: dict[str, Callable[[], Tally]] = {
    "Bazel tests": lambda: bazel_tests(["//..."]),
    "Python tests": python_tests,
    "conformance": conformance_cases,
    "Keras": lambda: tally.of_command([DEV, "keras", "--sample"]),
    "Keras backend": lambda: tally.of_command([DEV, "backend"]),
    "Keras's own tests": lambda: tally.of_command([DEV, "keras-suite", "--sample"]),
    "ONNX": lambda: tally.of_command([DEV, "onnx", "--sample"]),
}


def timed(name: str) -> Tally:
    """.ci/run gathers the last line into its table of steps."""
    print(f"== {name}", flush=True)
    start = time.monotonic()
    counts = SUITES[name]()
    print(f"== {name} took {(time.monotonic() - start) / 60:.1f} min", flush=True)
    return counts


def main(args: Sequence[str]) -> int:
    return (bazel_tests(args) if args else tally.total(map(timed, SUITES))).report()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
