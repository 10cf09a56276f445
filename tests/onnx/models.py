"""Small ONNX models from their text, and a base for tests that hold Kerf to ONNX Runtime."""

import kerf
import numpy as np
import onnxruntime
from cli_case import CliCase

import onnx

RANDOM = np.random.default_rng(0)
onnxruntime.set_default_logger_severity(4)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def ints(*values, dtype="int64"):
    return np.array(values, dtype)


def parse(graph, opset=20, functions="", **initializers):
    sets = f'"": {opset}, "com.microsoft": 1, "own": 1'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{sets}]> g {graph}{functions}"
    )
    for name, value in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def save(graph, path="model.onnx", **more):
    onnx.save(parse(graph, **more), path)
    return path


def in_runtime(path, *inputs):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs)})


def as_list(outputs):
    return outputs if isinstance(outputs, list) else [outputs]


class OnnxCase(CliCase):
    def assert_close(self, got, want):
        for a, b in zip(as_list(got), as_list(want), strict=True):
            self.assertEqual((a.shape, a.dtype), (b.shape, b.dtype))
            np.testing.assert_allclose(a, b, 0, 1e-5 * abs(b.astype(float)).max(initial=0))

    def assert_as_runtime(self, path, *calls, **options):
        model = kerf.load(path, cache=False, **options)
        for inputs in calls:
            self.assert_close(model.predict(inputs), in_runtime(path, *inputs))
