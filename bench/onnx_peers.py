"""Holds Kerf to ONNX Runtime's answers on published ONNX models, and times it beside both peers.

The folder is one that onnx_models.py has filled. A round makes each of a model's calls once, so the
sizes change from call to call. The contestants take turns, and a time is the median of its rounds.
"""

import argparse
import math
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import kerf
import numpy as np
import onnxruntime
import openvino

Call = dict[str, np.ndarray]
Runner = Callable[[Call], list[np.ndarray]]
THREADS = len(os.sched_getaffinity(0))
TOLERANCE = 1e-3  # Of an output's largest element.
SETTLING = 0.2  # Seconds for the last contestant's threads to stop spinning.


def on_kerf(path: Path) -> Runner:
    model = kerf.load(path)
    return lambda x: y if isinstance(y := model.predict(x), list) else [y]


def on_onnxruntime(path: Path) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda x: list(session.run(None, x))


def on_openvino(path: Path, only_call: Call | None) -> Runner:
    """It is quicker for shapes that never change, so it gets those where there is one call."""
    core = openvino.Core()
    model = core.read_model(path)
    if only_call:
        model.reshape({name: list(x.shape) for name, x in only_call.items()})
    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    hints |= {"INFERENCE_NUM_THREADS": str(THREADS), "KV_CACHE_PRECISION": "f32"}
    request = core.compile_model(model, "CPU", hints).create_infer_request()
    return lambda x: list(request.infer(x, share_inputs=True, share_outputs=True).values())


def error_of(runner: Runner, calls: list[Call], answers: list[list[np.ndarray]]) -> float:
    return max(
        float(abs(got - want).max() / abs(want).max()) if got.shape == want.shape else math.inf
        for x, wanted in zip(calls, answers)
        for got, want in zip(runner(x), wanted, strict=True)
    )


def round_time(runner: Runner, calls: list[Call]) -> float:
    time.sleep(SETTLING)
    start, rounds = time.perf_counter(), 0
    while time.perf_counter() - start < 0.5:
        for x in calls:
            runner(x)
        rounds += 1
    return (time.perf_counter() - start) / rounds / len(calls) * 1e3


def contestants(path: Path, calls: list[Call]) -> dict[str, Runner]:
    runners = {"Kerf": on_kerf(path), "ONNX Runtime": on_onnxruntime(path)}
    try:
        runners["OpenVINO"] = on_openvino(path, calls[0] if len(calls) == 1 else None)
    except RuntimeError as refusal:
        print(f"OpenVINO refuses {path}: {str(refusal).strip().splitlines()[-1]}")
    return runners


def compare(home: Path, round_count: int) -> tuple[float, bool]:
    """Kerf's speed over the faster peer's, and whether it has the same answers."""
    calls = [dict(np.load(file)) for file in sorted(home.glob("*.npz"))]
    runners = checked = contestants(home / "model.onnx", calls)
    if (steady := home / "steady.onnx").exists():
        checked = contestants(steady, calls)
    answers = list(map(checked["ONNX Runtime"], calls))
    errors = {name: error_of(runner, calls, answers) for name, runner in checked.items()}
    rounds = [[round_time(run, calls) for run in runners.values()] for _ in range(round_count + 1)]
    times = list(map(statistics.median, zip(*rounds[1:])))
    speed = min(times[1:]) / times[0]
    each = (f"{name} {ms:.1f} ms (off by {errors[name]:.0e})" for name, ms in zip(runners, times))
    print(f"{home.name}: {speed:.2f} times as fast;", ", ".join(each), flush=True)
    return speed, errors["Kerf"] < TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser("./dev bench-onnx", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="by default, all that the folder has")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    names = args.names or sorted(file.parent.name for file in args.folder.glob("*/model.onnx"))
    processor = re.findall("model name.*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    print(f"{processor}, {THREADS} threads")
    speeds, matches = zip(*(compare(args.folder / name, args.rounds) for name in names))
    print(f"Geometric mean: {statistics.geometric_mean(speeds):.2f}")
    return 0 if all(matches) else 1


if __name__ == "__main__":
    sys.exit(main())
