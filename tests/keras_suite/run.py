"""Runs Keras's own tests on Kerf's backend.

They are those of Keras 3.15.1, the last wheel to hold any, laid over a copy of the installed
Keras. A case that Kerf does not pass is run on JAX, and counts only if it passes there. The command
fails on any such case that exclusions.toml gives no reason for.
"""

import argparse
import hashlib
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import tally
from tally import Tally
from workspace import CACHE, CORES

HERE = Path(__file__).parent
WITH_TESTS = "keras==3.15.1"
TEST_FILES = re.compile(
    r"keras/src/(activations|callbacks|constraints|initializers|layers(?!/preprocessing)|losses"
    r"|metrics|models|ops|optimizers|random|regularizers|saving|trainers)/.*_test\.py"
    r"|keras/src/testing/test_case\.py"
)
EDITS = {
    # A file that imports these for a few of its cases has others that need neither.
    r"(?m)^(?:import|from) (?=tensorflow\b|torch\b).*?(\w+)$": r"\1 = None",
    r"CPU_DEVICES = {": 'CPU_DEVICES = {"kerf": "cpu:0",',
    # Keras 3.16 changed this flag of its recurrent layers, whose cases would all end at it.
    r"if supports_masking is not None:": "if False:",
    r"JAXTrainer as Trainer": "Trainer",
    r'raise ImportError\(f"Invalid backend: .*': "from keras_kerf.src.trainer import Trainer",
}
SAMPLE_STRIDE = 12
SECONDS_FOR_A_FILE = 1800


@dataclass(frozen=True)
class Result:
    outcome: str
    detail: str


Results = dict[str, Result]


def prepared_tree() -> Path:
    keras = importlib.metadata.distribution("keras")
    recipe = repr((keras.version, WITH_TESTS, TEST_FILES.pattern, EDITS)).encode()
    tree = CACHE / f"suite-{hashlib.sha256(recipe).hexdigest()[:12]}"
    if tree.exists():
        return tree
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--dest", scratch, WITH_TESTS], check=True)
        draft = Path(scratch, "tree")
        shutil.copytree(str(keras.locate_file("keras")), draft / "keras")
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            for name in filter(TEST_FILES.fullmatch, wheel.namelist()):
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                text = wheel.read(name).decode()
                for pattern, replacement in EDITS.items():
                    text = re.sub(pattern, replacement, text)
                (draft / name).write_text(text)
        (draft / "pytest.ini").write_text("[pytest]\nfilterwarnings = ignore\n")
        draft.rename(tree)
    return tree


def run_cases(
    tree: Path, backend: str, files: Sequence[str], stride: int = 1, only: list[str] | None = None
) -> Results:
    """After a crash, a new process takes up the rest."""
    results: Results = {}
    with tempfile.TemporaryDirectory() as scratch:
        log, choice = Path(scratch, "log"), Path(scratch, "choice")
        environment = os.environ | {
            "KERAS_ALLOW_UNOFFICIAL_BACKEND": "1",
            "KERAS_BACKEND": backend,
            "KERAS_HOME": scratch,
            "KERF_SUITE_CHOICE": str(choice),
            "KERF_SUITE_LOG": str(log),
            "PYTHONPATH": os.pathsep.join([str(tree), str(HERE), os.environ["PYTHONPATH"]]),
            "TMPDIR": scratch,
        }
        command = ["timeout", str(SECONDS_FOR_A_FILE), sys.executable, "-m", "pytest", "-pplugin"]
        command += ["-pno:cacheprovider", "--tb=short", "--continue-on-collection-errors"]
        command += [str(tree / file) for file in files]
        while True:
            log.write_text("")
            choice.write_text(json.dumps({"stride": stride, "only": only, "done": list(results)}))
            done = subprocess.run(
                command, cwd=scratch, env=environment, capture_output=True, text=True, check=False
            )
            lines = [json.loads(line) for line in log.read_text().splitlines()]
            for test, outcome, detail in lines:
                if test not in results or results[test].outcome != "failed":
                    results[test] = Result(outcome, detail)
            if not lines and done.returncode not in (0, 5):  # With 5, pytest chose no case.
                raise RuntimeError(f"pytest did not start on {files}:\n{done.stdout}{done.stderr}")
            if not lines or lines[-1][1] != "crashed":
                return results
            results[lines[-1][0]] = Result("crashed", done.stderr[:2000])


def in_parallel(
    tree: Path, backend: str, groups: list[list[str]], stride: int, only: list[str] | None = None
) -> Results:
    with ThreadPoolExecutor(CORES) as pool:
        parts = pool.map(lambda files: run_cases(tree, backend, files, stride, only), groups)
        return {test: result for part in parts for test, result in part.items()}


def grouped(files: Sequence[str]) -> list[list[str]]:
    """Keras takes a second to import, so files share processes."""
    count = min(len(files), 4 * CORES)
    return [list(files[i::count]) for i in range(count)]


def passing_on_jax(tree: Path, tests: list[str]) -> set[str]:
    """JAX's outcomes are kept, since nothing in this checkout changes them."""
    store = tree / f"jax-{importlib.metadata.version('jax')}.json"
    passes: dict[str, bool] = json.loads(store.read_text()) if store.exists() else {}
    if new := [test for test in tests if test not in passes]:
        files = sorted({test.partition("::")[0] for test in new})
        results = in_parallel(tree, "jax", grouped(files), 1, new)
        for test in new:  # A file has a result of its own only if it cannot be imported.
            passes[test] = "::" not in test or results.get(test) == Result("passed", "")
        store.write_text(json.dumps(passes))
    return {test for test in tests if passes[test]}


def kind_of(test: str) -> str:
    if not test.startswith("keras/src/ops/"):
        return "model-level"
    return "ops: dtypes" if re.search(r"::\w*Dtype\w*::", test) else "ops: values and shapes"


def report(results: Results, on_jax: set[str], is_verbose: bool) -> Tally:
    exclusions = tomllib.loads((HERE / "exclusions.toml").read_text())["exclusion"]
    counts: Counter[tuple[str, str]] = Counter()
    total = Tally()
    for test, result in sorted(results.items()):
        reasons = (e["reason"] for e in exclusions if re.search(e["cases"], test, re.VERBOSE))
        if result.outcome == "passed":
            verdict, total = "passed", total + Tally(passed=1)
        elif test not in on_jax:
            verdict = "not on JAX"
        elif reason := next(reasons, None):
            verdict = "skipped" if result.outcome == "skipped" else "failed"
            counts["reason", reason] += 1
        else:
            detail = result.detail if is_verbose else result.detail.strip().rpartition("\n")[2]
            verdict, total = "failed", total + tally.fail(test, f"{result.outcome}: {detail}")
        counts[kind_of(test), verdict] += 1
    for (kind, reason), count in counts.items():
        if kind == "reason":
            print(f"{count:5} excluded: {reason}")
    for kind in sorted({kind_of(test) for test in results}):
        passed, failed, skipped = (counts[kind, v] for v in ("passed", "failed", "skipped"))
        print(
            f"{kind}: {passed} of {passed + failed} pass ({passed / max(passed + failed, 1):.1%}). "
            f"Keras skips {skipped} more on Kerf, and {counts[kind, 'not on JAX']} pass on neither."
        )
    return total


def main() -> int:
    parser = argparse.ArgumentParser("./dev keras-suite", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="parts of the paths of the files to run")
    parser.add_argument("--sample", action="store_true", help=f"run every {SAMPLE_STRIDE}th case")
    parser.add_argument("--failed", action="store_true", help="run what did not pass last time")
    parser.add_argument("--verbose", action="store_true", help="print whole tracebacks")
    options = parser.parse_args()

    tree = prepared_tree()
    last = tree / "failed.json"
    paths = sorted(tree.glob("keras/**/*_test.py"), key=lambda p: (-p.stat().st_size, p))
    files = [str(path.relative_to(tree)) for path in paths]
    files = [file for file in files if any(part in file for part in options.patterns or [""])]
    only = json.loads(last.read_text()) if options.failed else None
    if only is not None:
        files = [file for file in files if any(test.startswith(file) for test in only)]
    groups = [files[0::2], files[1::2]] if options.sample else grouped(files)
    results = in_parallel(tree, "kerf", groups, SAMPLE_STRIDE if options.sample else 1, only)
    on_jax = passing_on_jax(
        tree, [t for t, result in results.items() if result.outcome != "passed"]
    )
    last.write_text(json.dumps(sorted(on_jax)))
    return report(results, on_jax, options.verbose).given(bool(results)).report()


if __name__ == "__main__":
    sys.exit(main())
