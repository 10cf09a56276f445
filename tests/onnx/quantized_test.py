"""Quantized files, others' and Kerf's own, against ONNX Runtime and against their float models."""

import json
import subprocess
from collections import Counter
from pathlib import Path

import kerf
import numpy as np
import onnxruntime
from cli_case import needs
from models import RANDOM, OnnxCase, floats, parse, save
from onnxruntime import quantization

import onnx

IMAGES = floats(64, 4, 10, 10)


def literally(path, *inputs):
    """Its optimizations would round the inputs of weight-only products, and saturate on AVX2."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs)})[0]


def error(got, want):
    return np.sqrt(((got - want) ** 2).sum() / (want**2).sum())


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def codes(dtype, *shape, most=64):
    return RANDOM.integers(0 if dtype == "uint8" else -most, most, shape).astype(dtype)


def network():
    graph = """(float[n,4,10,10] x) => (float[n,20] y) {
      [stem] a = Conv<pads=[1,1,1,1]>(x, first, bias)
      b = Relu(a)
      c = MaxPool<kernel_shape=[3,3], strides=[2,2]>(b)
      [depthwise] d = Conv<group=32, pads=[1,1,1,1]>(c, taps)
      [mix] e = Conv(d, second)
      f = Add(e, c)
      g = GlobalAveragePool(f)
      h = Flatten(g)
      [head] y = Gemm(h, last, shift)
    }"""
    shapes = {
        "first": (32, 4, 3, 3),
        "taps": (32, 1, 3, 3),
        "second": (32, 32, 1, 1),
        "last": (32, 20),
    }
    weights = {name: floats(*shape) / 5 for name, shape in shapes.items()}
    return save(graph, bias=floats(32), shift=floats(20), **weights)


def language_model():
    graph = """(int64[n,t] x) => (float[n,t,300] y) {
      [embed] a = Gather(table, x)
      uneven = Mul(a, gains)
      [up] b = MatMul(uneven, up)
      c = Relu(b)
      [down] d = MatMul(c, down)
      turned = Transpose(table)
      [logits] y = MatMul(d, turned)
    }"""
    gains = np.where(np.arange(72) % 24 == 0, 60, 1).astype("float32")
    up = floats(72, 100) / gains[:, None]
    return save(graph, table=floats(300, 72), gains=gains, up=up, down=floats(100, 72))


class Calls(quantization.CalibrationDataReader):
    def __init__(self):
        self.calls = iter([{"x": IMAGES}])

    def get_next(self):
        return next(self.calls, None)


class OthersFiles(OnnxCase):
    def test_static_in_both_forms(self):
        for form in quantization.QuantFormat:
            for kind in quantization.QuantType.QUInt8, quantization.QuantType.QInt8:
                with self.subTest(form=form, kind=kind):
                    options = {"per_channel": True, "activation_type": kind, "reduce_range": True}
                    quantization.quantize_static(network(), "q.onnx", Calls(), form, **options)
                    model, want = kerf.load("q.onnx"), literally("q.onnx", IMAGES)
                    # A tie may round the other way, which moves an output by one of its steps.
                    steps = (model.predict(IMAGES) - want) / np.diff(np.unique(want)).min()
                    self.assertLess(abs(steps).max(), 1.01)
                    self.assertLess((abs(steps) > 0.01).mean(), 0.01)
                    self.assertNotRegex(model.ir(IMAGES), r" = (conv|dot) .* : f32")

    def test_dynamic(self):
        ids = RANDOM.integers(0, 300, (2, 7))
        for source, x in (network, IMAGES[:2]), (language_model, ids):
            quantization.quantize_dynamic(
                source(), "q.onnx", weight_type=quantization.QuantType.QUInt8
            )
            self.assertLess(error(kerf.load("q.onnx").predict(x), literally("q.onnx", x)), 1e-4)

    def test_integer_products_at_any_length(self):
        graph = """(uint8[n,20] x, int8[20,m] w) => (int32[n,m] y) {
          y = MatMulInteger(x, w, first, second)
        }"""
        save(graph, first=np.uint8(200), second=np.int8(-3))
        model = kerf.load("model.onnx", max_sizes=[300, 300])
        for rows, columns in (1, 1), (7, 33), (40, 130), (3, 300):
            x, w = codes("uint8", rows, 20, most=256), codes("int8", 20, columns, most=128)
            want = (x.astype(int) - 200) @ (w.astype(int) + 3)
            np.testing.assert_array_equal(model.predict([x, w]), want)

    def check(self, node, x, **weights):
        graph = f"(float{list(x.shape)} x) => (float y) {{ y = com.microsoft.{node} }}"
        model = parse(graph, **weights)
        model.graph.output[0].type.tensor_type.ClearField("shape")
        onnx.save(model, "model.onnx")
        with self.subTest(node):
            self.assert_close(kerf.load("model.onnx").predict(x), literally("model.onnx", x))

    def test_products_with_packed_weights(self):
        x, scales = floats(2, 3, 72), floats(150, 3)
        for bits in 4, 8:
            node = f"MatMulNBits<K=72, N=150, bits={bits}, block_size=32>"
            packed = codes("uint8", 150, 3, 4 * bits, most=256)
            zeros = codes("uint8", 150, -(-3 * bits // 8), most=256)
            self.check(f"{node}(x, w, s)", x, w=packed, s=scales)
            self.check(f'{node}(x, w, s, z, "", b)', x, w=packed, s=scales, z=zeros, b=floats(150))
            self.assertNotRegex(kerf.load("model.onnx").ir(x), r"prepare.*f32\[(72,150|150,72)")

    def test_those_that_round_their_own_inputs(self):
        w, s = codes("int8", 24, 10), floats(10) / 50
        self.check("DynamicQuantizeMatMul(x, w, s)", floats(5, 24), w=w, s=s)
        weights = {"w": codes("int8", 2, 6, 16), "r": codes("int8", 2, 4, 16), "b": floats(2, 32)}
        weights |= {"s": np.float32([0.01, 0.02]), "z": np.int8([0, 0])}
        node = 'DynamicQuantizeLSTM<direction="bidirectional", hidden_size=4>'
        self.check(f'{node}(x, w, r, b, "", "", "", "", s, z, s, z)', floats(5, 1, 6), **weights)

    def test_four_bits_are_for_dequantizing_alone(self):
        for node in "y = DequantizeLinear(w, x)", "q = QuantizeLinear(x, x, w) y = Cast<to=1>(q)":
            model = parse(f"(float x) => (float[3] y) {{ {node} }}", opset=21)
            model.graph.initializer.append(
                onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [3], [-8, 7, -1])
            )
            onnx.save(model, "model.onnx")
            if "Cast" in node:
                self.assert_refused(["summary", "model.onnx"], '"w"', "INT4")
            else:
                self.assertEqual(
                    kerf.load("model.onnx").predict(np.float32(2)).tolist(), [-16, 14, -2]
                )


class Quantize(OnnxCase):
    def run_command(self, source, *flags):
        report = json.loads(self.kerf("quantize", source, "--output", "q.onnx", "--json", *flags))
        onnx.checker.check_model("q.onnx", full_check=True)
        self.assertEqual(report["after"]["bytes"], Path("q.onnx").stat().st_size)
        return report

    def test_a_network_keeps_bytes_between_its_layers(self):
        np.savez("data.npz", x=IMAGES)
        report = self.run_command(network(), "--calibrate", "data.npz")
        self.assertEqual(operators("q.onnx")["QuantizeLinear"], 4)
        model, exact = kerf.load("q.onnx"), literally("model.onnx", IMAGES)
        got = model.predict(IMAGES)
        self.assertLess(error(got, literally("q.onnx", IMAGES)), 1e-3)
        self.assertLess(error(got, exact), 0.02)
        self.assertAlmostEqual(report["outputs"][0]["error"], error(got, exact), 4)
        self.assertCountEqual(
            [x["name"] for x in report["layers"]], ["stem", "depthwise", "mix", "head"]
        )
        self.assertNotRegex(
            model.ir(IMAGES[:1], after="narrow-products"), r" = (conv|dot) .* : f32"
        )

    def test_uneven_channels_keep_their_digits(self):
        ids = RANDOM.integers(0, 300, (40, 9))
        report = kerf.quantize(kerf.load(language_model()), "q.onnx", ids)
        # With one scale for all, the small channels would have 2 or 3 steps each, and 30% of error.
        self.assertLess(next(x["error"] for x in report.layers if x["name"] == "up"), 0.06)
        other = ids[:3, :5]
        self.assertLess(error(kerf.load("q.onnx").predict(other), literally("q.onnx", other)), 1e-3)

    def test_weights_alone(self):
        ids, weights = RANDOM.integers(0, 300, (2, 9)), 4 * (300 * 72 + 2 * 72 * 100)
        for kind, share in ("int8", 0.3), ("int4", 0.22):
            with self.subTest(kind):
                report = self.run_command(language_model(), "--weights-only", kind)
                self.assertLess(report["after"]["bytes"], share * weights)
                model = kerf.load("q.onnx")
                self.assert_close(model.predict(ids), literally("q.onnx", ids))
                self.assertNotRegex(model.ir(ids), r"prepare.*f32\[(300,72|72,300|100,72)")
                # Uniform steps over four or five deviations leave 1/sqrt(12) of a step.
                logits = next(x["error"] for x in report["layers"] if x["name"] == "logits")
                self.assertLess(logits, 5.5 / (254 if kind == "int8" else 15) / 12**0.5)
                model.save("again.onnx")
                self.assert_close(literally("again.onnx", ids), literally("q.onnx", ids))

    def test_layers_stay_in_float_until_the_metric_holds(self):
        ids = RANDOM.integers(0, 300, (40, 9))
        np.savez("data.npz", x=ids, y0=literally(language_model(), ids).argmax(-1))
        flags = "--weights-only", "int4", "--calibrate", "data.npz"
        every = self.run_command("model.onnx", *flags)
        self.assertEqual(every["before"]["metrics"], {"accuracy": 1})
        self.assertLess(every["after"]["metrics"]["accuracy"], 0.9)
        some = self.run_command("model.onnx", *flags, "--max-drop", 0.1)
        right = literally("q.onnx", ids).argmax(-1) == np.load("data.npz")["y0"]
        self.assertAlmostEqual(some["after"]["metrics"]["accuracy"], right.mean(), 5)
        self.assertGreaterEqual(right.mean(), 0.9)
        self.assertFalse(some["layers"][0]["is_quantized"])

    def test_a_keras_model_reports_its_own_loss(self):
        config = self.sequential(
            [None, 32], ("Dense", {"units": 24, "activation": "relu"}), ("Dense", {"units": 16})
        )
        source = self.with_weights(config, floats(50, 32), floats(50, 16))
        report = self.run_command(source, "--calibrate", "step.npz", "--metric", "mae")
        for version, model in ("before", source), ("after", "q.onnx"):
            flags = "--data", "step.npz", "--loss", "mse", "--metric", "mae", "--json"
            for key, value in json.loads(self.kerf("evaluate", model, *flags)).items():
                self.assertAlmostEqual(report[version]["metrics"][key], value, 5)

    def test_refusals(self):
        np.savez("data.npz", x=IMAGES)
        np.savez("nan.npz", x=np.where(IMAGES > 3, np.nan, IMAGES))
        command = "quantize", network(), "--output", "q.onnx"
        self.assert_refused([*command], "--calibrate", "--weights-only")
        self.assert_refused([*command, "--calibrate", "nan.npz"], '"stem"', "not finite")
        self.assert_refused(
            [*command, "--calibrate", "data.npz", "--max-drop", 0.1], "need targets"
        )
        self.assert_refused([*command, "--weights-only", "int8", "--block-size", 64], "int4")
        self.assert_refused([*command[:3], "model.onnx", "--weights-only", "int8"], "replace")
        self.assert_refused([*command[:3], "q.keras", "--weights-only", "int8"], ".onnx")
        self.run_command("model.onnx", "--weights-only", "int8")
        self.assert_refused(
            ["quantize", "q.onnx", "--weights-only", "int8", "--output", "r.onnx"], "in float32"
        )


class Libraries(OnnxCase):
    MAIN = """#include <stdio.h>
    #include "model.h"
    static char workspace[MODEL_WORKSPACE_BYTES];
    static uint8_t x[7 * 301];
    static int32_t y[7 * 83];
    int main(void) {
      return fread(x, sizeof x, 1, stdin) != 1 || model_init(workspace, sizeof workspace, NULL) ||
             model_predict(workspace, x, y) || fwrite(y, sizeof y, 1, stdout) != 1;
    }"""

    def integers(self):
        w = RANDOM.choice(np.int8([-128, 127, -77, 5]), (301, 83))
        x = RANDOM.choice(np.uint8([0, 255, 255, 3]), (7, 301))
        save(
            "(uint8[7,301] x) => (int32[7,83] y) { y = MatMulInteger(x, w, z) }", w=w, z=np.uint8(9)
        )
        return x, (x.astype(int) - 9) @ w

    def assert_exact(self, compiler, flags, emulators):
        x, want = self.integers()
        self.kerf("compile", "model.onnx", "--output", "model.o", *flags)
        has_batch = (
            "size_t batch" in Path("model.h").read_text().split("model_predict(")[-1].split(";")[0]
        )
        Path("main.c").write_text(
            self.MAIN.replace("workspace, x", "workspace, 7, x") if has_batch else self.MAIN
        )
        self.call(compiler, "-static", "main.c", "model.o", "-lm", "-pthread")
        for emulator in emulators:
            got = subprocess.check_output(
                [*emulator, "./a.out"], input=x.tobytes(), stderr=subprocess.DEVNULL
            )
            np.testing.assert_array_equal(
                np.frombuffer(got, "int32").reshape(7, 83), want, str(emulator)
            )

    @needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
    def test_on_arm_with_and_without_dot_products(self):
        cpus = [("qemu-aarch64", "-cpu", cpu) for cpu in ("cortex-a53", "cortex-a76")]
        self.assert_exact("aarch64-linux-gnu-gcc", ["--target", "aarch64"], cpus)
        self.assertIn("sdot", self.call("aarch64-linux-gnu-objdump", "-d", "model.o"))

    @needs("gcc", "qemu-x86_64")
    def test_on_each_level_of_x86(self):
        self.assert_exact(
            "gcc", [], [(), *(("qemu-x86_64", "-cpu", cpu) for cpu in ("Nehalem", "Haswell"))]
        )
        self.assertIn("x86-64-v4-vnni", Path("model.h").read_text())

    def test_weights_stay_small(self):
        graph = "(float[n,64,12,12] x) => (float[n,256,10,10] y) { y = Conv(x, w) }"
        model, x = kerf.load(save(graph, w=floats(256, 64, 3, 3))), floats(4, 64, 12, 12)
        for options in {}, {"weights_only": "int8"}:
            kerf.quantize(model, "q.onnx", x, **options)
            for cpu in "x86-64-v3", "native":
                kerf.load("q.onnx").export("libq.so", cpus=[cpu], external_weights=True)
                self.assertLess(Path("q.weights").stat().st_size, 0.3 * 4 * 256 * 64 * 9)
            self.assertLess(
                error(self.predict("libq.so", x, "--weights", "q.weights"), literally("q.onnx", x)),
                1e-5,
            )
