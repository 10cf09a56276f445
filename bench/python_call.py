"""What `predict` costs from Python over what it costs from C++, on one sample of tiny_mlp."""

import importlib
import statistics
import sys
import timeit
from contextlib import closing

from contestants import ROOT, Kerf, model_folder, write_missing
from rounds import KERF, Setting
from workloads import Case


def race(rounds: int, threads: int) -> None:
    case = Case("tiny_mlp", 1)
    write_missing([case], "keras")
    path = model_folder() / case.file("keras")
    sys.path.append(str(ROOT / "bazel-bin/python"))
    names = {"model": importlib.import_module("kerf").load(path), "x": case.data()[0]}
    with closing(Kerf(Setting(KERF, "", threads))) as kerf:
        kerf.open(case)
        for _ in range(rounds):
            cpp = 1e3 * kerf.time(0.4)["median_ms"]
            blocks = timeit.repeat("model.predict(x)", number=2000, repeat=101, globals=names)
            python = statistics.median(blocks) / 2000 * 1e6
            print(f"C++ {cpp:.2f} µs, Python {python:.2f} µs, more by {python - cpp:.2f} µs")
