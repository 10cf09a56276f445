"""Times WebAssembly in Node beside native SSE4, and measures int8 firmware under QEMU."""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import kerf.keras

# isort: split
import keras
import numpy as np
import tiny_models
from emulators import emulator
from workloads import WORKLOADS
from workspace import TOOLCHAIN, build

HERE = Path(__file__).resolve().parent
# Each with the limit that it is compiled for, in KiB.
TINY = {
    "keyword_spotting": 24,
    "visual_wake_words": 72,
    "image_classification": 54,
    "anomaly_detection": 0,
}


def output_of(*command: object, **variables: str) -> str:
    return subprocess.check_output(list(map(str, command)), text=True, env=os.environ | variables)


def error_against(want: Any) -> float:
    return float(
        np.abs(np.fromfile("output.bin", np.float32) - np.ravel(want)).max() / np.abs(want).max()
    )


def web() -> None:
    cli = build("//cli:kerf")
    print("| Model | Node, ms | SSE4, ms | Ratio | Code, KB | Error |\n|---|---|---|---|---|---|")
    for name in "cnn", "lstm", "mobilenet_v2":
        model, x = WORKLOADS[name].calibrated(), WORKLOADS[name].batch(1)[0]
        model.save("model.keras")
        x.tofile("input.bin")
        np.savez("x.npz", x0=x)
        size = kerf.export(model, "model.wasm")
        flags = "--input", "x.npz", "--threads", 1, "--backend", "llvm", "--json"
        native = cli, "bench", "model.keras", *flags
        node, sse4 = np.min(
            [
                (
                    float(output_of("node", HERE / "web.mjs")),
                    json.loads(output_of(*native, KERF_MAX_ISA="sse4"))["median_ms"],
                )
                for _ in range(3)
            ],
            axis=0,
        )
        error = error_against(model.predict(x, verbose=0))
        ratio, code = node / sse4, size.code / 1000
        print(f"| {name} | {node:.3g} | {sse4:.3g} | {ratio:.2f} | {code:.0f} | {error:.0e} |")


def quantized(name: str) -> np.ndarray:
    """Writes NAME.onnx, with random weights and fitting statistics, and returns a sample."""
    keras.utils.set_random_seed(0)
    model = getattr(tiny_models, name)()
    rng, shape = np.random.default_rng(0), (64, *model.input.shape[1:])
    x = (
        rng.integers(0, 256, shape, np.uint8)
        if model.input.dtype == "uint8"
        else rng.standard_normal(shape, np.float32)
    )
    for layer in model.layers:
        if hasattr(layer, "momentum"):
            layer.momentum = 0.0
    model(x, training=True)
    kerf.quantize(model, f"{name}.onnx", x)
    return x[:1]


def firmware(targets: list[str]) -> None:
    print("| Model | Target | Flash, KiB | RAM, KiB | Instructions, millions | Error |")
    print("|---|---|---|---|---|---|")
    for name, limit in TINY.items():
        x = quantized(name)
        x.tofile("input.bin")
        model = kerf.load(f"{name}.onnx")
        for target in targets:
            size = model.export("libmodel.a", target=target, max_ram=limit << 10)
            board = emulator(target)
            output_of(*board.build(HERE / "microcontroller.c"))
            instructions, stack = map(int, output_of(*board.runner, "-icount", "shift=0").split())
            # All of the program, with its C library.
            flash = sum(
                map(
                    int, output_of(TOOLCHAIN / "bin/llvm-size", "a.out").splitlines()[1].split()[:2]
                )
            )
            ram = size.workspace + size.arrays + stack
            own, error = size.code + size.weights, error_against(model.predict(x))
            print(
                f"| {name} | {target} | {own / 1024:.1f} ({flash / 1024:.1f} linked) "
                f"| {ram / 1024:.1f} ({stack / 1024:.1f} of stack) "
                f"| {instructions / 1e6:.2f} | {error:.0e} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-targets", description=__doc__)
    parser.add_argument("targets", nargs="*", default=["wasm32", "cortex-m4", "cortex-m55"])
    targets = parser.parse_args().targets
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if "wasm32" in targets:
            web()
        if boards := [target for target in targets if target != "wasm32"]:
            firmware(boards)


if __name__ == "__main__":
    main()
