"""The form of the files that Kerf writes. written_cases.py checks their answers."""

from collections import Counter

import kerf
import numpy as np
from models import OnnxCase, floats, in_runtime, save

import onnx


class Writer(OnnxCase):
    def operators(self, model):
        self.kerf("convert", model, "--output", "model.onnx")
        return Counter(node.op_type for node in onnx.load("model.onnx").graph.node)

    def test_layers_become_the_operators_that_onnx_has_for_them(self):
        for case, operator in {
            "conv/conv2d_transpose_same": "ConvTranspose",
            "conv/batch_norm_options": "BatchNormalization",
            "conv/layer_norm": "LayerNormalization",
            "conv/group_norm": "GroupNormalization",
            "conv/rms_norm": "RMSNormalization",
            "sequence/bidirectional": "LSTM",
            "sequence/go_backwards": "LSTM",
            "sequence/gru": "GRU",
            "sequence/gru_reset_before": "GRU",
            "sequence/simple_rnn": "RNN",
            "sequence/mha_causal": "Softmax",
        }.items():
            with self.subTest(case):
                counts = self.operators(self.case(case) / "model.keras")
                self.assertIn(operator, counts)
                self.assertFalse({"Scan", "Sqrt", "Exp"} & set(counts), counts)

    def test_images_stay_channels_first_and_of_any_size(self):
        conv = "Conv2D", {"filters": 4, "kernel_size": 3, "strides": 2, "padding": "same"}
        layers = [
            conv,
            ("BatchNormalization", {}),
            ("ReLU", {}),
            ("MaxPooling2D", {"padding": "same"}),
        ]
        config = self.sequential(
            [None, None, None, 3], *layers, conv, ("GlobalAveragePooling2D", {})
        )
        path = self.with_weights(config, floats(2, 9, 9, 3), floats(2, 4))
        self.assertEqual(self.operators(path)["Transpose"], 1)
        for x in floats(1, 5, 8, 3), floats(3, 601, 14, 3):
            self.assert_close(in_runtime("model.onnx", x), kerf.load(path).predict(x))

    def test_a_size_that_would_take_another_path_fails_in_the_runtime(self):
        graph = "(float[1,T] x) => (float[1,S] y) { y = Slice(x, zero, ten, one) }"
        kerf.load(save(graph, zero=[0], ten=[10], one=[1])).export("written.onnx")
        x = floats(1, 30)
        self.assert_close(in_runtime("written.onnx", x), x[:, :10])
        with self.assertRaisesRegex(Exception, "not_written_for"):
            in_runtime("written.onnx", x[:, :4])

    def test_branches_loops_and_computed_sizes_are_written(self):
        graph = """(float[N] x) => (float[N] y, int64[1,K] places) {
          y = Loop("", yes, x) <body = b (int64 i, bool go, float[N] h)
              => (bool again, float[N] next) {
            norm = ReduceL2<keepdims = 0>(h)
            again = Less(norm, limit)
            next = If(again) <
              then_branch = t () => (float[N] p) { p = Add(h, h) },
              else_branch = e () => (float[N] q) { q = Neg(h) }>
          }>
          positive = Relu(x)
          places = NonZero(positive)
        }"""
        kerf.load(save(graph, yes=True, limit=np.float32(50))).export("written.onnx")
        onnx.checker.check_model("written.onnx", full_check=True)
        for x in floats(3), floats(700):
            self.assert_close(in_runtime("written.onnx", x), in_runtime("model.onnx", x))

    def test_what_it_cannot_write_is_refused(self):
        config = self.sequential([2, 3, 2], ("LSTM", {"units": 2, "stateful": True}))
        path = self.with_weights(config, floats(2, 3, 2), floats(2, 2))
        self.assert_refused(["convert", path, "--output", "model.onnx"], "model.onnx", "no state")
        self.assert_refused(["compile", path, "--train", "--output", "model.onnx"], "train")
