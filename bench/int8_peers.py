"""Times Kerf's int8 at batch 1 beside the fastest int8 of ONNX Runtime, OpenVINO and LiteRT.

The folder is one that int8_models.py has filled. Any other subfolder with a model.onnx and a
samples.npz is timed too, without LiteRT. Each peer runs what its own quantizer makes, statically
and dynamically where it has both, and counts with the faster. The contestants take turns.
"""

import argparse
import logging
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import kerf
import nncf
import numpy as np
import openvino
from ai_edge_litert.interpreter import Interpreter
from onnx_peers import THREADS, Call, Runner, on_kerf, on_onnxruntime, on_openvino, round_time
from onnxruntime import quantization

import onnx


class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, calls: list[Call]) -> None:
        self._calls = iter(calls)

    def get_next(self) -> Call | None:
        return next(self._calls, None)


def made(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        write(path)
    return path


def with_shapes(source: Path, call: Call, path: Path) -> None:
    """Peers are quicker for fixed shapes, and ONNX Runtime's quantizer wants its own fusions."""
    model = onnx.load(source)
    for port in model.graph.input:
        for size, number in zip(port.type.tensor_type.shape.dim, call[port.name].shape):
            size.dim_value = number
    is_old = model.opset_import[0].version < 13  # It has no scales by channel.
    onnx.save(onnx.version_converter.convert_version(model, 13) if is_old else model, path)
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)


def by_nncf(source: Path, calls: list[Call], path: Path) -> None:
    model = openvino.Core().read_model(source)
    model.reshape({name: list(x.shape) for name, x in calls[0].items()})
    attends = any(op.get_type_name() == "Softmax" for op in model.get_ops())
    kind = nncf.ModelType.TRANSFORMER if attends else None
    small = nncf.quantize(model, nncf.Dataset(calls), model_type=kind, subset_size=len(calls))
    openvino.save_model(small, path, compress_to_fp16=False)


def on_litert(path: Path) -> Runner:
    interpreter = Interpreter(str(path), num_threads=THREADS)
    interpreter.allocate_tensors()
    given, result = interpreter.get_input_details()[0], interpreter.get_output_details()[0]

    def run(call: Call) -> list[np.ndarray]:
        interpreter.set_tensor(given["index"], *call.values())
        interpreter.invoke()
        return [interpreter.get_tensor(result["index"])]

    return run


def peers(source: Path, calls: list[Call]) -> Iterator[tuple[str, Runner]]:
    home = source.parent
    fixed = made(home / "fixed.onnx", partial(with_shapes, source, calls[0]))
    unsigned = quantization.QuantType.QUInt8
    static = partial(quantization.quantize_static, per_channel=True, activation_type=unsigned)
    qdq = made(home / "static.onnx", lambda path: static(fixed, path, Samples(calls)))
    dynamic = partial(quantization.quantize_dynamic, fixed, op_types_to_quantize=["MatMul"])
    yield "ONNX Runtime", on_onnxruntime(qdq)
    yield "ONNX Runtime", on_onnxruntime(made(home / "dynamic.onnx", dynamic))
    yield "OpenVINO", on_openvino(made(home / "nncf.xml", partial(by_nncf, source, calls)), None)
    yield "OpenVINO", on_openvino(qdq, calls[0])
    for path in home.glob("*.tflite"):
        yield "LiteRT", on_litert(path)


def compare(home: Path, round_count: int) -> float:
    """Returns Kerf's speed over the fastest peer's."""
    original = next(home.glob("model.keras"), home / "model.onnx")
    source = made(home / "model.onnx", kerf.load(original).export)
    arrays = list(np.load(home / "samples.npz").values())
    names = [port.name for port in onnx.load(source).graph.input]
    calls = [{name: x[None] for name, x in zip(names, sample)} for sample in zip(*arrays)]
    made(home / "kerf.onnx", lambda path: kerf.quantize(kerf.load(original), path, arrays))
    runners = [("Kerf", on_kerf(home / "kerf.onnx")), ("float32", on_kerf(source))]
    runners += peers(source, calls)
    rounds = [[round_time(run, calls[:1]) for _, run in runners] for _ in range(round_count + 1)]
    times: dict[str, float] = {}
    for (name, _), each in zip(runners, zip(*rounds[1:])):
        times[name] = min(times.get(name, np.inf), statistics.median(each))
    speed = min(list(times.values())[2:]) / times["Kerf"]
    listed = ", ".join(f"{name} {ms:.3f} ms" for name, ms in times.items())
    print(f"{home.name}: {speed:.2f} times as fast; {listed}", flush=True)
    return speed


def main() -> int:
    parser = argparse.ArgumentParser("./dev bench-int8", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="by default, all that the folder has")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    names = args.names or sorted(file.parent.name for file in args.folder.glob("*/samples.npz"))
    processor = re.findall("model name.*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    print(f"{processor}, {THREADS} threads")
    speeds = [compare(args.folder / name, args.rounds) for name in names]
    print(f"Geometric mean: {statistics.geometric_mean(speeds):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
