"""What `predict` costs from Python over what it costs from C++, on one sample of tiny_mlp."""

import importlib
import statistics
import subprocess
import sys
import timeit

from contestants import ROOT, model_folder, output_of, write_missing
from workloads import Case


def race(rounds: int) -> None:
    subprocess.run([ROOT / "dev", "build", "//bench:predict_call", "//python:kerf"], check=True)
    case = Case("tiny_mlp", 1)
    write_missing([case], "keras")
    path = model_folder() / case.file("keras")
    sys.path.append(str(ROOT / "bazel-bin/python"))
    names = {"model": importlib.import_module("kerf").load(path), "x": case.data()[0]}
    for _ in range(rounds):
        cpp = float(output_of(ROOT / "bazel-bin/bench/predict_call", path))
        blocks = timeit.repeat("model.predict(x)", number=2000, repeat=101, globals=names)
        python = statistics.median(blocks) / 2000 * 1e6
        print(f"C++ {cpp:.2f} µs, Python {python:.2f} µs, more by {python - cpp:.2f} µs")
