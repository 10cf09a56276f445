"""Times programs whose sizes are free.

cold       ever-changing sizes from a new process, beside padding them all to the largest
warm       a program for all lengths beside one for each, at 16 to 512 tokens
attention  the peak memory of training attention on 5,120 tokens
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import kerf
import numpy as np
from workloads import VOCABULARY, encoder, unet

RANDOM = np.random.default_rng(0)


def small_encoder(keras: Any, x: Any) -> Any:
    layers = keras.layers
    x = layers.Embedding(VOCABULARY, 128)(x)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 32)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(128)(layers.Dense(512, "gelu")(x)))
    return layers.GlobalAveragePooling1D()(x)


@dataclass(frozen=True)
class Job:
    body: Callable[[Any, Any], Any]
    shapes: list[tuple[int, ...]]  # Of each request, or each batch of a fit.
    trains: bool = False

    @property
    def takes_tokens(self) -> bool:
        return len(self.shapes[0]) == 2

    def save(self, path: Path) -> Path:
        import kerf.keras  # noqa: F401

        # isort: split
        import keras

        shape = (None,) if self.takes_tokens else (None, None, 3)
        x = keras.Input(shape, dtype="int32" if self.takes_tokens else "float32")
        model = keras.Model(x, keras.layers.Dense(2)(self.body(keras, x)))
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        model.save(path)
        return path

    def run(self, model: kerf.Model, pads: bool) -> None:
        shapes = [tuple(np.max(self.shapes, 0))] * len(self.shapes) if pads else self.shapes
        batches = (np.ones(shape, "int32" if self.takes_tokens else "float32") for shape in shapes)
        if self.trains:
            model.fit(((x, np.zeros(len(x), "int32")) for x in batches), verbose=0)
        else:
            for x in batches:
                model.predict(x)


def shuffled(shapes: Sequence[tuple[int, ...]], times: int) -> list[tuple[int, ...]]:
    return [shapes[i % len(shapes)] for i in RANDOM.permutation(len(shapes) * times)]


LENGTHS = np.linspace(5, 245, 60).round().astype(int).tolist()
IMAGES = [(1, h, w, 3) for h in range(96, 257, 32) for w in range(112, 241, 32)]
JOBS = {
    "small_encoder": Job(small_encoder, shuffled([(1, n) for n in LENGTHS], 5)),
    "encoder": Job(encoder, shuffled([(1, n) for n in LENGTHS], 5)),
    "unet": Job(unet, shuffled(IMAGES, 10)),
    "fit": Job(small_encoder, shuffled([(16, n) for n in LENGTHS], 5), trains=True),
}


def in_this_process(name: str, path: str, pads: str, dump_dir: str = "") -> None:
    start = time.perf_counter()
    JOBS[name].run(kerf.load(path, cache=False, dump_dir=dump_dir), pads == "True")
    seconds = time.perf_counter() - start
    status = Path("/proc/self/status").read_text()
    print(json.dumps([seconds, int(status.partition("VmHWM:")[2].split()[0]) / 1024]))


def in_new_process(*arguments: object) -> list[float]:
    code = f"import sizes; sizes.in_this_process(*{list(map(str, arguments))})"
    command = sys.executable, "-c", code
    return list(json.loads(subprocess.check_output(command, cwd=Path(__file__).parent)))


def cold(folder: Path) -> None:
    for name, job in JOBS.items():
        path = job.save(folder / f"{name}.keras")
        rounds = [[in_new_process(name, path, pads) for pads in (False, True)] for _ in range(3)]
        (seconds, mib), (padded_seconds, padded_mib) = np.median(rounds, 0)
        in_new_process(name, path, False, dumps := folder / name)
        print(
            f"{name}: {seconds:.2f} s and {mib:.0f} MiB in {len(list(dumps.iterdir()))} "
            f"compilations; padded, {padded_seconds:.2f} s and {padded_mib:.0f} MiB"
        )


def median_time(call: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.05:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def warm(folder: Path) -> None:
    for name in "small_encoder", "encoder":
        path = JOBS[name].save(folder / f"{name}.keras")
        free, ratios = kerf.load(path, max_sizes=[0, 512]), []
        for length in 16, 23, 32, 64, 100, 128, 245, 256, 512:
            x = np.ones((1, length), "int32")
            calls = [partial(model.predict, x) for model in (free, kerf.load(path))]
            rounds = [[median_time(call) for call in calls] for _ in range(15)]
            ratios.append(f"{length}: {statistics.median(a / b for a, b in rounds):.2f}")
        print(f"{name}, free over exact time at each length:", ", ".join(ratios))


def attention(folder: Path) -> None:
    def body(keras: Any, x: Any) -> Any:
        x = keras.layers.Embedding(100, 256)(x)
        mixed = keras.layers.MultiHeadAttention(4, 64)(x, x, use_causal_mask=True)
        return keras.layers.GlobalAveragePooling1D()(mixed)

    path = Job(body, [(1, 5120)]).save(folder / "attention.keras")
    flags = "--train", "--shape", "x0=1,5120", "--no-cache", "--json"
    report = json.loads(
        subprocess.check_output([sys.executable, "-m", "kerf", "bench", path, *flags])
    )
    print(f"attention: {report['median_ms']:.0f} ms a step, {report['peak_rss_mib']:.0f} MiB")


if __name__ == "__main__":
    parts = {"cold": cold, "warm": warm, "attention": attention}
    parser = argparse.ArgumentParser(
        "./dev bench-sizes", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=parts, help="by default, all")
    chosen = parser.parse_args().part
    with tempfile.TemporaryDirectory() as scratch:
        for part in [chosen] if chosen else parts:
            parts[part](Path(scratch))
