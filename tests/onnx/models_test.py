"""An ONNX file as a model: in each command, in batches, in training, and with external data."""

import json
import re
from pathlib import Path

import kerf
import numpy as np
from kerf.onnx import backend
from models import OnnxCase, floats, in_runtime, parse, save

import onnx

NETWORK = """(float[N,T,6] x, float[N,T] keep) => (float[N,3] y) {
  [body] hidden = MatMul(x, w)
  active = Tanh(hidden)
  factor = Unsqueeze(keep, last)
  kept = Mul(active, factor)
  [pool] pooled = ReduceSum<keepdims = 0>(kept, time)
  [head] y = Gemm(pooled, v, b)
}"""
WEIGHTS = {"w": floats(6, 4), "v": floats(4, 3), "b": floats(3)}
CONSTANTS = {"last": [-1], "time": [1]}
X, KEEP, Y = floats(40, 5, 6), floats(40, 5), floats(40, 3)


def initializers(path):
    return {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer}


class Commands(OnnxCase):
    def setUp(self):
        super().setUp()
        save(NETWORK, **WEIGHTS, **CONSTANTS)
        np.savez("data.npz", x=X, keep=KEEP, y0=Y)

    def test_run_takes_inputs_by_name_or_by_number(self):
        np.savez("numbered.npz", x0=X, x1=KEEP)
        Path("model.onnx").rename("model.bin")
        for data in "data.npz", "numbered.npz":
            self.kerf("run", "model.bin", "--input", data, "--output", "y.npz")
            self.assert_close(np.load("y.npz")["y0"], in_runtime("model.bin", X, KEEP))

    def test_a_library_has_the_sizes_that_are_named_alike(self):
        flags = "--shape", "x=None,..9,6", "--cpu", "native"
        self.kerf("compile", "model.onnx", *flags, "--output", "libmodel.so")
        self.kerf("run", "libmodel.so", "--input", "data.npz", "--output", "y.npz")
        self.assert_close(np.load("y.npz")["y0"], in_runtime("model.onnx", X, KEEP))

    def test_those_that_look_name_the_nodes(self):
        self.assertIn('"w" (6, 4): "body"', self.kerf("summary", "model.onnx"))
        timing = "model.onnx", "--input", "data.npz", "--seconds", 0.01
        self.assertGreater(json.loads(self.kerf("bench", *timing, "--json"))["flops"], 9000)
        self.assertRegex(self.kerf("profile", *timing), '(?s)"body".*"pool"|"pool".*"body"')
        for command, path in (
            (("view", *timing), "page.html"),
            (("plot", "model.onnx"), "graph.dot"),
        ):
            self.kerf(*command, "--output", path)
            self.assertIn("pool", Path(path).read_text())

    def test_an_update_counts_for_the_node_that_reads_the_weight(self):
        flags = "--train", "--loss", "mse", "--optimizer", "adam", "--shape", "x=8,5,6", "--json"
        profile = json.loads(self.kerf("profile", "model.onnx", *flags, "--seconds", 0.01))
        updated = {layer["layer"] for layer in profile["layers"] if layer["update_ms"] > 0}
        self.assertIn("model/onnx/head", updated)

    def test_a_plot_has_an_edge_for_what_a_branch_reads_from_outside(self):
        save("""(bool c, float[2] x) => (float[2] y) {
          [outer] h = Tanh(x)
          [choice] y = If(c) <then_branch = t () => (float[2] p) { p = Neg(h) },
                              else_branch = e () => (float[2] q) { q = Abs(h) }>
        }""")
        self.kerf("plot", "model.onnx", "--output", "graph.dot")
        dot = Path("graph.dot").read_text()
        outer, choice = (re.search(rf"(n\d+) .*{name}", dot)[1] for name in ("outer", "choice"))
        self.assertIn(f"{outer} -> {choice}", dot)

    def test_train_takes_the_step_of_the_formula_and_saves_the_graph(self):
        flags = "--loss", "mse", "--optimizer", "sgd", "--learning-rate", 0.1, "--batch-size", 40
        train = ["train", "model.onnx", "--data", "data.npz", *flags]
        self.kerf(*train, "--freeze", "bo*", "--freeze", "b", "--output", "model.onnx")
        pooled = (np.tanh(X @ WEIGHTS["w"]) * KEEP[..., None]).sum(1)
        slope = pooled.T @ (pooled @ WEIGHTS["v"] + WEIGHTS["b"] - Y) * 2 / Y.size
        got = initializers("model.onnx")
        self.assert_close(
            [got[name] for name in "wvb"], [WEIGHTS["w"], WEIGHTS["v"] - 0.1 * slope, WEIGHTS["b"]]
        )
        self.assertEqual(onnx.load("model.onnx").graph.node, parse(NETWORK).graph.node)
        self.assert_refused([*train, "--output", "new.keras"], '".onnx"')
        self.assert_refused([*train, "--freeze", "tail", "--output", "new.onnx"], '"tail"')

    def test_roles_and_freezing_see_through_copies_transposes_and_functions(self):
        graph = """(float[n,16] x) => (float[n,1] y) {
            m = Identity(mean)
            z = own.Norm(x, scale, shift, m, variance)
            wt = Transpose(w)
            [stem] h = MatMul(z, wt)
            vt = Transpose(v)
            y = MatMul(h, vt) }"""
        norm = """<domain: "own", opset_import: ["": 20]>
            Norm(x, s, b, m, v) => (y) { y = BatchNormalization(x, s, b, m, v) }"""
        before = {name: floats(16) ** 2 + 1 for name in ("scale", "shift", "mean", "variance")}
        before |= {"w": floats(4, 16), "v": floats(1, 4)}
        model = kerf.load(save(graph, functions=norm, **before), freeze="stem")
        model.compile("adam", "mse")
        model.fit(floats(8, 16), floats(8, 1), verbose=0)
        model.save("model.onnx")
        after = initializers("model.onnx")
        changed = {name for name in before if (before[name] != after[name]).any()}
        self.assertEqual(changed, {"scale", "shift", "v"})

    def test_fit_lowers_the_loss_and_a_cut_model_saves_as_cut(self):
        model = kerf.load("model.onnx")
        model.compile("adam", "mse")
        losses = model.fit({"keep": KEEP, "x": X}, Y, epochs=5, verbose=0).history["loss"]
        self.assertLess(losses[-1], losses[0])
        model.save("trained.onnx")
        self.assert_close(model.predict([X, KEEP]), in_runtime("trained.onnx", X, KEEP))
        kerf.load("model.onnx", outputs=["pool"]).save("body.onnx")
        pooled = (np.tanh(X @ WEIGHTS["w"]) * KEEP[..., None]).sum(1)
        self.assert_close(in_runtime("body.onnx", X, KEEP), pooled)

    def test_the_backend_interface(self):
        prepared = backend.prepare(onnx.load("model.onnx"))
        self.assert_close(
            prepared.run({"keep": KEEP, "x": X})["y"], in_runtime("model.onnx", X, KEEP)
        )
        self.assert_close(backend.run_node(onnx.helper.make_node("Abs", "x", "y"), [Y])[0], abs(Y))
        self.assertFalse(backend.supports_device("CUDA"))
        self.assertFalse(backend.is_compatible(parse("(float x) => (float y) { y = own.F(x) }")))


class Batches(OnnxCase):
    def test_a_first_axis_that_is_not_over_samples_is_never_cut(self):
        path = save("(float[T,3] x) => (float[T,3] y) { y = CumSum(x, zero) }", zero=np.int64(0))
        self.assert_as_runtime(path, [floats(100, 3)])

    def test_inputs_without_a_common_axis_and_scalars(self):
        graph = (
            "(float[T,3] x, float[3] s, float c) => (float[T,3] y) { h = Mul(x, s)  y = Add(h, c) }"
        )
        self.assert_as_runtime(save(graph), [floats(50, 3), floats(3), floats()])

    def test_a_file_for_one_sample_takes_any_number(self):
        graph = "(float[1,2,3] x) => (float[1,4] y) { h = Reshape(x, flat)  y = MatMul(h, w) }"
        x, w = floats(35, 2, 3), floats(6, 4)
        model = kerf.load(save(graph, flat=[1, 6], w=w))
        for count in 35, 1, 4, 7, 2:
            self.assert_close(model.predict(x[:count]), x[:count].reshape(-1, 6) @ w)


class ExternalData(OnnxCase):
    def setUp(self):
        super().setUp()
        Path("home").mkdir()
        options = {"save_as_external_data": True, "location": "data", "size_threshold": 40}
        onnx.save(parse(NETWORK, **WEIGHTS, **CONSTANTS), "home/model.onnx", **options)
        self.want = in_runtime(save(NETWORK, "whole.onnx", **WEIGHTS, **CONSTANTS), X, KEEP)

    def test_it_is_read_and_saved_within_the_file(self):
        self.kerf("convert", "home/model.onnx", "--output", "copy.onnx")
        self.assert_close(in_runtime("copy.onnx", X, KEEP), self.want)

    def test_both_may_be_links_into_one_folder_as_in_a_cache(self):
        Path("links").mkdir()
        for name in "model.onnx", "data":
            Path("links", name).symlink_to(f"../home/{name}")
        self.assert_close(kerf.load("links/model.onnx").predict([X, KEEP]), self.want)

    def test_it_comes_from_no_other_folder(self):
        Path("home/data").rename("data")
        self.assert_refused(["summary", "home/model.onnx"], '"data", which is missing')
        Path("home/data").symlink_to("../data")
        self.assert_refused(["summary", "home/model.onnx"], "leads out of the model's folder")
        for location in "../data", str(Path("data").resolve()):
            model = onnx.load("home/model.onnx", load_external_data=False)
            for entry in (entry for x in model.graph.initializer for entry in x.external_data):
                entry.value = location if entry.key == "location" else entry.value
            Path("home/moved.onnx").write_bytes(model.SerializeToString())
            self.assert_refused(["summary", "home/moved.onnx"], "leads out of the model's folder")
