"""Times Kerf as a Keras backend.

fit      each of examples/keras from the start of its process, on every backend
start    building ResNet-50 and predicting once, likewise, on Kerf and JAX
steps    a step of the benchmark's models through the backend, and through kerf.load
"""

import argparse
import contextlib
import importlib.metadata
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import keras_examples
from workloads import FIRST_SET
from workspace import CACHE, ROOT

# A backend's environment, and the options to try on it. torch.compile is not tried.
PEERS: dict[str, tuple[str, list[list[str]]]] = {
    "jax": ("keras", [[]]),
    "tensorflow": ("tensorflow", [[], ["--jit"]]),
    "torch": ("peers", [[]]),
}
RESNET = """
import keras, numpy
keras.applications.ResNet50(weights=None).predict(numpy.ones((1, 224, 224, 3)), verbose=0)
"""


def lend_packages(folder: Path) -> None:
    """With `folder` on its path, another Python has this one's Keras, and what else it lacks."""
    packages = Path(str(importlib.metadata.distribution("keras").locate_file("")))
    folder.mkdir()
    (folder / "keras").symlink_to(packages / "keras")
    (spare := folder / "spare").mkdir()
    for package in packages.iterdir():
        if not package.name.startswith("jax"):  # TensorFlow would import it.
            (spare / package.name).symlink_to(package)
    (folder / "sitecustomize.py").write_text(f"import sys; sys.path.append({str(spare)!r})")


def seconds_for(backend: str, arguments: Sequence[str], limit: float | None = None) -> float:
    """With no cache of compiled code. It is `limit` for a process that takes longer."""
    environment = PEERS.get(backend, PEERS["jax"])[0]
    folder = subprocess.check_output([ROOT / "dev", "environment", environment], text=True).strip()
    packages = CACHE / f"lent-{Path(sys.prefix).name}"
    if not packages.exists():
        lend_packages(packages)
    with tempfile.TemporaryDirectory() as scratch:
        variables = os.environ | {
            "KERAS_ALLOW_UNOFFICIAL_BACKEND": "1",
            "KERAS_BACKEND": backend,
            "KERAS_HOME": scratch,
            "KERF_CACHE": scratch,
            "PYTHONPATH": os.pathsep.join([str(packages), os.environ["PYTHONPATH"]]),
        }
        command = [f"{folder}/bin/python", "-s", *arguments]
        start = time.perf_counter()
        try:
            done = subprocess.run(
                command, env=variables, capture_output=True, text=True, timeout=limit, check=False
            )
        except subprocess.TimeoutExpired as expiry:
            return expiry.timeout
        if done.returncode:
            sys.exit(f"{arguments} failed on {backend}:\n{done.stderr[-3000:]}")
        return time.perf_counter() - start


def warm_up(backends: Sequence[str]) -> None:
    """So that none is timed while it reads its files from disk, or compiles them to bytecode."""
    code = "import keras_examples; keras_examples.import_keras(); import keras_hub"
    for backend in backends:
        seconds_for(backend, ["-c", code])


def race_fits(names: Sequence[str], peers: Sequence[str]) -> None:
    warm_up(["kerf", *peers])
    print(f"| Example | Kerf | {' | '.join(peers)} | Fastest peer ÷ Kerf |")
    ratios: dict[str, list[float]] = {peer: [] for peer in (*peers, "the fastest")}
    for name in names or keras_examples.OFFLINE + keras_examples.PRETRAINED:
        script = [keras_examples.__file__, name]
        ours, theirs = seconds_for("kerf", script), dict[str, float]()
        for peer in peers:
            for options in PEERS[peer][1]:
                best = theirs.get(peer)
                theirs[peer] = min(seconds_for(peer, script + options, best), best or 1e9)
        cells = " | ".join(f"{seconds:.1f}" for seconds in (ours, *theirs.values()))
        for peer, seconds in (*theirs.items(), ("the fastest", min(theirs.values(), default=ours))):
            ratios[peer].append(seconds / ours)
        print(f"| `{name}` | {cells} | {ratios['the fastest'][-1]:.2f} |", flush=True)
    for peer, each in ratios.items():
        print(f"Geometric mean against {peer}: {statistics.geometric_mean(each):.2f}")


def race_starts() -> None:
    warm_up(["kerf", "jax"])
    for backend in "kerf", "jax":
        seconds = statistics.median(seconds_for(backend, ["-c", RESNET]) for _ in range(3))
        print(f"ResNet-50 on {backend}: {seconds:.1f} s")


def microseconds(calls: Sequence[Callable[[], object]], seconds: float = 3) -> list[float]:
    """The median of each, in short turns so that all meet the same noise."""
    times: list[list[float]] = [[] for _ in calls]
    for call in calls:
        call()
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(times[0]) < 7:
        for call, own in zip(calls, times):
            turn_end = time.perf_counter() + 0.05
            while (start := time.perf_counter()) < turn_end:
                call()
                own.append(time.perf_counter() - start)
    return [1e6 * statistics.median(own) for own in times]


def race_steps(names: Sequence[str]) -> None:
    os.environ["KERAS_BACKEND"] = "kerf"
    keras_examples.import_keras()
    kerf = sys.modules["kerf"]
    print("| Model | Step | Backend, µs | `kerf.load`, µs | Within 10% + 50 µs |")
    for name in names or FIRST_SET:
        workload = FIRST_SET[name]
        model = workload.model()
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            model.save("model.keras")
            loaded = kerf.load("model.keras")
        steps = {
            "predict_on_batch": workload.batch(1)[:1],
            "train_on_batch": workload.batch(workload.train_batch),
        }
        for step, batch in steps.items():
            ours, direct = microseconds(
                [partial(getattr(m, step), *batch) for m in (model, loaded)]
            )
            verdict = "yes" if ours <= 1.1 * direct + 50 else "no"
            print(f"| `{name}` | `{step}` | {ours:.0f} | {direct:.0f} | {verdict} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        "./dev bench-backend", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("race", choices=["fit", "start", "steps"])
    parser.add_argument("names", nargs="*", help="examples or models; default: all")
    parser.add_argument("--peer", choices=PEERS, nargs="*", default=list(PEERS))
    options = parser.parse_args()
    if options.race == "fit":
        race_fits(options.names, options.peer)
    elif options.race == "start":
        race_starts()
    else:
        race_steps(options.names)


if __name__ == "__main__":
    main()
