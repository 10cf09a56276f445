"""int8_accuracy.py FOLDER: what quantizing costs, with Kerf's quantizer and with ONNX Runtime's.

Each subfolder has a model.onnx or a model.keras, and the files calibration.npz and test.npz, with
the inputs in order and then the labels. int8_tasks.py writes one. Kerf runs all the models.
"""

import logging
import sys
from pathlib import Path

import kerf
import numpy as np
from int8_peers import Samples, made
from onnxruntime import quantization

import onnx


def compare(home: Path) -> None:
    source = made(home / "model.onnx", lambda path: kerf.load(home / "model.keras").export(path))
    *seen, _ = np.load(home / "calibration.npz").values()
    *unseen, labels = np.load(home / "test.npz").values()
    names = [port.name for port in onnx.load(source).graph.input]
    calls = [{name: x[None] for name, x in zip(names, sample)} for sample in zip(*seen)]
    kerf.quantize(kerf.load(source), home / "kerf.onnx", seen)
    products = ["Conv", "MatMul", "Gemm"]
    options = {"per_channel": True, "op_types_to_quantize": products}
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        source, home / "static.onnx", Samples(calls), activation_type=unsigned, **options
    )
    quantization.quantize_dynamic(source, home / "dynamic.onnx", **options)
    for name in "model", "kerf", "static", "dynamic":
        model = kerf.load(home / f"{name}.onnx")
        # One at a time, since a dynamic range would otherwise be the whole batch's.
        classes = [model.predict([x[None] for x in sample]).argmax() for sample in zip(*unseen)]
        print(f"{home.name}, {name}.onnx: {100 * np.mean(classes == labels):.2f}%", flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for file in sorted(Path(sys.argv[1]).glob("*/test.npz")):
        compare(file.parent)
