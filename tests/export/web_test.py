"""WebAssembly modules, in Node and in a browser."""

import functools
import gzip
import http.server
import json
import sys
import threading
from pathlib import Path

import numpy as np
from cli_case import KERF, import_kerf, needs
from workspace import ROOT, TOOLCHAIN

sys.path.append(str(ROOT / "tests/inspect"))
from browser import Browser
from targets_test import TargetCase


@needs("node")
class NodeTest(TargetCase):
    def script(self, body, **values):
        """What the body returns, with `model` loaded and the values in sight."""
        Path("main.mjs").write_text(
            f"""import {{ load }} from "./model.mjs";
            const model = await load();
            const {{ {", ".join(values)} }} = {json.dumps(values, default=np.ndarray.tolist)};
            const fault = (work) => {{ try {{ work(); }} catch (e) {{ return e.message; }} }};
            const plain = (_, x) =>
              (ArrayBuffer.isView(x) ? [...x] : typeof x === "bigint" ? Number(x) : x);
            console.log(JSON.stringify(await (async () => {{ {body} }})(), plain));"""
        )
        return json.loads(self.call("node", "main.mjs"))

    def test_gives_keras_answers(self):
        self.conform("wasm32", 13)

    def test_takes_flat_and_nested_arrays_and_says_what_is_wrong_with_others(self):
        model = self.fresh(
            [None],
            ("InputLayer", {"name": 'a"* \n', "dtype": "int32"}),
            ("Embedding", {"input_dim": 9, "output_dim": 2}),
        )
        model.export("model.wasm", shapes=[(None, "..5")])
        x = np.array([[1, 2, 3], [4, 5, 8]])
        flat, nested, shape, name, faults = self.script(
            """const y = model.predict({ data: Int32Array.from(x.flat()), shape: [2, 3] });
            const bad = [x.flat(), [[1.5]], [[2 ** 32]], [[9]], [[1, 2], [3]],
                         [Array(6).fill(1)], { data: [1], shape: [1, 2] }, [[[1]]]];
            return [y, model.predict(x), y.shape, model.inputs[0].name,
                    bad.map((x) => fault(() => model.predict(x)))];""",
            x=x,
        )
        np.testing.assert_array_equal(
            np.float32([flat, nested]), [model.predict(x, verbose=0).ravel()] * 2
        )
        self.assertEqual((shape, name), ([2, 3, 2], 'a"* \n'))
        causes = (
            "{ data, shape }",
            "int32, but got 1.5",
            "int32, but got 4294967296",
            "out of range",
            "differ in length",
            "beyond its bound",
            "1 elements",
            "[1, 1, 1]",
        )
        for cause, message in zip(causes, faults, strict=True):
            self.assertIn(cause, message)

    def test_loads_its_own_library_alone_and_reads_the_shape_of_any_tensor(self):
        self.fresh([4], ("Dense", {"units": 2})).export("other.wasm")
        self.fresh([4], ("Dense", {"units": 3})).export("model.wasm")
        other, transposed, rate = self.script(
            """await load({ wasm: new URL("model.wasm", import.meta.url).href });
            return [await load({ wasm: "other.wasm" }).catch((error) => error.message),
                    fault(() => model.predict({ data: new Float32Array(8), dims: [4, 2] })),
                    fault(() => model.setLearningRate(1))];"""
        )
        self.assertIn("different models", other)
        self.assertIn("[4, 2]", transposed)
        self.assertIn("--train", rate)

    def test_trains_and_gives_its_state_back(self):
        model = self.fresh([3], ("Dense", {"units": 2}))
        model.compile("sgd", "mse")
        model.save("start.keras")
        model.export("model.wasm", train=True, batch_size=2)
        x, y = np.float32([[1, 2, 3], [0, 1, -1]]), np.float32([[1, 0], [0, 1]])
        losses, state, again = self.script(
            """const losses = [model.train(x, y).loss];
            model.setLearningRate(0.05);
            losses.push(model.train(x, y).loss);
            const other = await load();
            other.state = model.state;
            return [losses, model.state, other.predict(x)];""",
            x=x,
            y=y,
        )
        want = [model.train_on_batch(x, y)]
        model.optimizer.learning_rate = 0.05
        np.testing.assert_allclose(losses, [*want, model.train_on_batch(x, y)], rtol=1e-5)
        np.testing.assert_allclose(again, model.predict(x, verbose=0).ravel(), atol=1e-6)
        Path("model.state").write_bytes(bytes(state))
        self.kerf("convert", "start.keras", "--state", "model.state", "--output", "tuned.keras")
        np.testing.assert_allclose(self.predict("tuned.keras", x).ravel(), again, atol=1e-6)

    def test_streams(self):
        model = self.fresh(
            [None, 1],
            ("Conv1D", {"filters": 2, "kernel_size": 3}),
            ("GRU", {"units": 2, "return_sequences": True}),
        )
        model.export("model.wasm", streaming=True)
        x = np.sin(np.arange(20))
        got = self.script(
            "return [[0, 1], [1, 1], [1, 8], [8, 20]]"
            ".flatMap((at) => [...model.predict(x.slice(...at))]);",
            x=x,
        )
        np.testing.assert_allclose(
            got, model.predict(x[None, :, None], verbose=0).ravel(), atol=1e-5
        )

    def test_runs_int8_from_weights_that_are_apart(self):
        model, x = self.convolutional()
        import_kerf().quantize(model, "model.onnx", x)
        import_kerf().load("model.onnx").export("model.wasm", external_weights=True)
        got, fault = self.script(
            "return [model.predict(x), await load({ weights: new Uint8Array(9) }).catch(String)];",
            x=x,
        )
        want = self.predict("model.onnx", x, "--backend", "reference").ravel()
        np.testing.assert_allclose(got, want, atol=0.01 * np.abs(want).max())
        self.assertIn("weights are damaged", fault)

    def test_carries_the_functions_of_libm_that_it_calls(self):
        names = ["exp", "expm1", "log", "log1p", "sinh", "cosh", "tanh", "asinh", "atanh"]
        names += ["sin", "cos", "tan", "asin", "acos", "atan", "erf", "erfc"]
        x = np.array([1e-9, 0.3, 0.75, 0.99, 0.5])
        for mnemonic, dtype in ("f64", np.float64), ("f32", np.float32):
            lines = [f"%{i} = {name} %x" for i, name in enumerate(names)]
            lines += [
                f"%{len(names) + i} = {name} %x, %3"
                for i, name in enumerate(["pow", "atan2", "rem"])
            ]
            body = "".join(f"  {line} : {mnemonic}[5]\n" for line in lines)
            results = ", ".join(f"%{i}" for i in range(len(lines)))
            Path("all.kir").write_text(
                f"func (%x: {mnemonic}[5]) {{\n{body}  return {results}\n}}\n"
            )
            np.savez("x.npz", x=dtype(x))
            self.kerf(
                "run", "all.kir", "--input", "x.npz", "--output", "y.npz", "--backend", "reference"
            )
            self.kerf("compile", "all.kir", "--output", "model.wasm")
            want = [np.load("y.npz")[f"y{i}"] for i in range(len(lines))]
            got = self.script("return model.predict(x);", x=x)
            np.testing.assert_allclose(got[:-1], want[:-1], rtol=8 * np.finfo(dtype).eps)
            np.testing.assert_allclose(got[-1], want[-1], atol=8 * np.finfo(dtype).eps)


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@needs("chromium")
class PageTest(TargetCase):
    def test_reads_the_digits_that_a_mouse_draws(self):
        with gzip.open(
            next(TOOLCHAIN.glob("lib/python3.??/*/sklearn/*/data/digits.csv.gz"))
        ) as file:
            Path("digits.csv").write_bytes(file.read())
        self.call("env", f"KERF={KERF}", ROOT / "examples/web/make.sh", "digits.csv")
        server = self.enterContext(
            http.server.ThreadingHTTPServer(
                ("127.0.0.1", 0), functools.partial(Quiet, directory=Path.cwd())
            )
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.shutdown)
        browser = Browser()
        self.addCleanup(browser.close)
        browser.visit(f"http://127.0.0.1:{server.server_port}/")
        browser.value(
            "new Promise(function wait(done) {"
            "document.querySelector('meter') ? done() : setTimeout(wait, 20, done) })"
        )
        box = browser.value("document.querySelector('canvas').getBoundingClientRect().toJSON()")
        turns = np.linspace(0, 2 * np.pi, 16)
        strokes = {
            "0": list(zip(128 + 55 * np.sin(turns), 128 - 90 * np.cos(turns))),
            "2": [(80, 70), (110, 40), (150, 45), (165, 80), (140, 140), (85, 215), (185, 215)],
            "3": [(80, 50), (130, 35), (165, 65), (120, 120), (175, 165), (145, 215), (80, 205)],
            "6": [
                (150, 40),
                (100, 90),
                (85, 160),
                (110, 215),
                (160, 210),
                (175, 165),
                (135, 140),
                (90, 160),
            ],
        }
        for digit, points in strokes.items():
            browser.click("button")
            browser.drag([(box["x"] + x, box["y"] + y) for x, y in points])
            self.assertEqual(browser.texts("output"), [digit])
        self.assertEqual(browser.complaints(), [])
