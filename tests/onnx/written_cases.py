"""Conformance cases that Kerf writes as ONNX.

Each must pass ONNX's checker, and give Keras's answers both in ONNX Runtime and in Kerf.
"""

import re
import tempfile
from pathlib import Path

import kerf
import numpy as np
import onnxruntime
from check import Failure, compare, model_args, read, tolerance
from run import HERE, label
from tally import Tally, fail

import onnx

UNSUPPORTED = (HERE / "unsupported/run.txt").read_text().split()
INEXPRESSIBLE = re.compile(
    "an ONNX model has no state|no operator for the (hash|tokenize|substring)"
)


def write(case, path, inputs):
    """With all the sizes free that the model leaves open, unless one cannot be."""
    file, *flags = model_args(case)
    model = kerf.load(file, weights=flags[-1] if flags else None, compile=False)
    for shapes in (), [(None, *x.shape[1:]) for x in inputs], [x.shape for x in inputs]:
        try:
            return model.export(path, shapes=shapes)
        except kerf.Error as error:
            if "cannot be free" not in (message := str(error)):
                raise
    raise Failure(message)


def in_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(path, options)
    feeds = {}
    for port, x in zip(onnx.load(path).graph.input, inputs, strict=True):
        declared = port.type.tensor_type
        x = x.astype(onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))
        feeds[port.name] = x.reshape((*x.shape, 1)[: len(declared.shape.dim)])
    return feeds, session.run(None, feeds)


def check(case):
    if label(case) in UNSUPPORTED:
        return "Kerf does not open it"
    arrays, expected = read(case / "input.npz"), read(case / "expected.npz")
    inputs = [arrays[f"x{i}"] for i in range(len(arrays))]
    stage = "writing"
    with tempfile.TemporaryDirectory() as folder:
        try:
            write(case, path := Path(folder, "model.onnx"), inputs)
            stage = "the checker"
            onnx.checker.check_model(path, full_check=True)
            stage = "ONNX Runtime"
            feeds, outputs = in_runtime(path, inputs)
            compare({f"y{i}": y for i, y in enumerate(outputs)}, expected, *tolerance(case))
            stage = "Kerf"
            outputs = kerf.load(path, threads=1, cache=False).predict(feeds)
            outputs = [outputs] if isinstance(outputs, np.ndarray) else outputs
            compare({f"y{i}": y for i, y in enumerate(outputs)}, expected, *tolerance(case))
        except Exception as error:  # The checker and the runtime have kinds of their own.
            cause = INEXPRESSIBLE.search(str(error))
            return (
                f"refused: {cause[0]}"
                if cause
                else fail(label(case), f"in {stage}: {str(error)[:400]}")
            )
    return Tally(passed=1)
