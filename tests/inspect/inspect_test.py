"""The commands that show what the compiler did."""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np
from browser import Browser
from cli_case import KERF, CliCase, needs
from workspace import ROOT

NASTY = '<script>alert("x")<\\script>&lt;\nnext \\N <!--'


class InspectionCase(CliCase):
    def small_cnn(self, name="mix"):
        return self.sequential(
            [None, 12, 12, 3],
            ("Conv2D", {"filters": 16, "kernel_size": 3, "name": name}),
            ("BatchNormalization", {"name": "norm"}),
            ("ReLU", {"name": "bend"}),
            ("Flatten", {"name": "flat"}),
            ("Dense", {"units": 5, "activation": "softmax", "name": "head"}),
        )

    def with_kernel(self, kernel, *later):
        """y = x · kernel, and then the later layers."""
        kernel = np.array(kernel, float)
        tensor = {
            "class_name": "__numpy__",
            "config": {"value": kernel.tolist(), "dtype": "float32"},
        }
        initializer = {"class_name": "Constant", "config": {"value": tensor}}
        dense = {"units": kernel.shape[1], "kernel_initializer": initializer, "name": "sum"}
        config = self.sequential([None, len(kernel)], ("Dense", dense), *later)
        return self.with_weights(config, np.zeros((1, len(kernel))), np.zeros((1, kernel.shape[1])))


class TextTest(InspectionCase):
    def test_a_pass_can_be_seen_before_after_and_between_or_turned_off(self):
        model = self.small_cnn()
        passes = self.kerf("ir", "--list-passes").splitlines()
        earlier = passes[passes.index("fold-weights (optional)") - 1].split()[0]
        before = self.kerf("ir", model, "--before", "fold-weights")
        self.assertEqual(before, self.kerf("ir", model, "--after", earlier))
        Path("before.kir").write_text(before)
        after = self.kerf("ir", model, "--after", "fold-weights")
        self.assertEqual(self.kerf("opt", "before.kir", "--passes", "fold-weights"), after)
        diff = self.kerf("ir", model, "--diff", "fold-weights")
        self.assertRegex(diff, r'\n-  %\d+ = mul .*f32\[1,10,10,16\] @"model/norm"')
        self.assertNotIn("softmax", diff)
        scaled = r"= mul .*f32\[1,10,10,16\]"
        self.assertNotRegex(self.kerf("ir", model), scaled)
        self.assertRegex(self.kerf("ir", model, "--disable", "fold-weights"), scaled)
        self.assert_refused(["ir", model, "--disable", "fuse-loops"], "fold-weights")
        self.assert_refused(["opt", "before.kir", "--passes", "inline"], "before.kir", "simplify")

    def test_keeps_to_one_layer_and_gives_reasons_and_code(self):
        model = self.small_cnn()
        head = self.kerf("ir", model, "--only", "head")
        self.assertIn("= dot", head)
        self.assertNotIn("= conv", head)
        self.assert_refused(["ir", model, "--only", "hea"], '"hea"')
        remarks = self.kerf("ir", model, "--remarks")
        self.assertRegex(remarks, r'choose-kernels: "model/mix": conv runs as "llvm tiles')
        self.assertIn("Winograd's convolution would save too little", remarks)
        self.assertRegex(remarks, "fuse-loops: .* reduce_max is not fused with .* stores")
        self.assertIn("define internal void @kernel.mix.", self.kerf("ir", model, "--emit", "llvm"))
        self.assertIn("\nkerf_run:", self.kerf("ir", model, "--emit", "asm"))

    def test_a_mistake_has_its_line_its_column_and_a_caret(self):
        Path("bad.kir").write_text("func (%x: f32[2]) {\n  %0 = relu %y : f32[2]\n  return %0\n}")
        caret = "line 2, column 13: %y is not defined here\n  %0 = relu %y : f32[2]\n            ^"
        self.assert_refused(["opt", "bad.kir"], "bad.kir", caret)

    def test_any_program_dumps_a_file_for_each_pass(self):
        model = self.with_kernel([[1, 2]])
        with mock.patch.dict(os.environ, KERF_DUMP_DIR="dumps"):
            self.predict(model, np.ones((1, 1)))
        names = ["trace", *self.kerf("ir", "--list-passes").replace("(optional)", "").split()]
        stems = [f"{number:02}-{name}" for number, name in enumerate(names)]
        self.assertEqual(sorted(file.stem for file in Path("dumps/001").glob("*.kir")), stems)
        self.assertEqual(Path("dumps/001/timings.txt").read_text().split()[::3], stems)
        np.savez("x.npz", x0=np.ones((1, 1)))
        command = ["run", "dumps/001/00-trace.kir", "--input", "x.npz", "--output", "out.npz"]
        self.assert_refused(command, "--constants")

    def test_dumps_of_conformance_cases_parse_back_and_run(self):
        run = sys.executable, "-B", ROOT / "tests/conformance/run.py"
        self.call(*run, "--kerf", KERF, "--mode", "ir", "--every", 12)

    def test_the_walkthrough_shows_what_its_commands_print(self):
        page = (ROOT / "docs/walkthrough.md").read_text()
        Path("model.json").write_text(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
        listings = re.findall(r"```\n\$ kerf (.*?)\n(.*?)```", page, re.DOTALL)
        self.assertGreater(len(listings), 4)
        for command, listing in listings:
            with mock.patch.dict(os.environ, KERF_MAX_ISA="avx2"):
                printed = " ".join(self.kerf(*shlex.split(command)).split())
            for part in re.sub(r" # .*", "", listing).split("…"):
                wanted = " ".join(part.split())
                self.assertIn(wanted, printed, command)
                printed = printed[printed.index(wanted) + len(wanted) :]


class CheckTest(InspectionCase):
    def test_names_the_layer_whose_kernel_departs(self):
        model = self.with_kernel([[1e8] * 2, [1] * 2, [-1e8] * 2], ("ReLU", {}))
        self.assertEqual(self.predict(model, np.array([[0, 2, 0]]), "--check")[0, 0], 2)
        np.save("x.npy", np.ones((1, 3)))
        command = ["run", model, "--input", "x.npy", "--output", "out.npz", "--check"]
        self.assert_refused(command, '"model/sum" is the first layer', "is 0 and not 1")

    def test_finds_no_fault_in_packed_and_tiled_kernels(self):
        case = self.case("graph/resnet")
        for backend in "llvm", "onednn":
            flags = "--check", "--check-finite", "--backend", backend, "--output", "out.npz"
            self.kerf("run", case / "model.keras", "--input", case / "input.npz", *flags)

    def test_names_the_layer_that_overflows_even_inside_a_fused_kernel(self):
        grow = "Activation", {"activation": "exponential", "name": "grow"}
        model = self.with_kernel([[1, 2]], grow, ("Softmax", {}))
        np.savez("big.npz", x0=np.array([[1], [99]]), y0=np.ones((2, 2)))
        np.savez("nan.npz", x0=np.float32([[np.nan]]))
        run = ["run", model, "--check-finite", "--output", "out.npz", "--input"]
        train = ["train", model, "--check-finite", "--output", "out.keras", "--data"]
        for command in run, train:
            self.assert_refused([*command, "big.npz"], 'infinity is in the exp of "model/grow"')
        self.assert_refused([*run, "nan.npz"], 'NaN is in the dot of "model/sum"', "holds nan")
        np.savez("inf.npz", x0=np.float32([[1], [np.inf]]))
        self.assert_refused([*run, "inf.npz"], '"model/sum"', "holds inf", "index 1")

    def test_names_an_update_that_shares_a_kernel_with_its_gradient(self):
        np.savez("data.npz", x0=np.full((8, 16), 1e3), y0=np.zeros((8, 16)))
        train = ["train", self.with_kernel(np.eye(16)), "--data", "data.npz", "--loss", "mse"]
        train += ["--optimizer", "sgd", "--learning-rate", 1e35, "--check-finite"]
        self.assert_refused([*train, "--output", "out.keras"], "in the update of the weights")

    def test_takes_no_step_of_a_sequence_for_a_sample(self):
        ones = {"units": 4, "kernel_initializer": "ones", "return_sequences": True}
        x = np.zeros((8, 8, 2), "float32")
        x[2, 5] = 3e38
        np.savez("big.npz", x0=x, y0=np.zeros((8, 8, 4)))
        flags = "--loss", "mse", "--no-shuffle", "--check-finite", "--output", "out.keras"
        model = self.sequential([None, 8, 2], ("SimpleRNN", ones))
        message = self.attempt(KERF, "train", model, "--data", "big.npz", *flags).stderr
        self.assertIn("infinity", message)
        self.assertNotIn("index 5", message)

    def test_writes_every_layers_activations(self):
        model = self.with_kernel([[1, -2]], ("ReLU", {"name": "bend"}))
        np.save("x.npy", np.array([[3]]))
        self.kerf("run", model, "--input", "x.npy", "--outputs", "all", "--output", "all.npz")
        arrays = {name: array.round(5).tolist() for name, array in np.load("all.npz").items()}
        self.assertEqual(arrays, {"sum": [[3, -6]], "bend": [[3, 0]]})


class ProfileTest(InspectionCase):
    def test_counts_each_layers_work_and_keeps_names_as_text(self):
        model = self.small_cnn(NASTY)
        profile = json.loads(
            self.kerf("profile", model, "--seconds", 0.01, "--json", "--trace", "trace.json")
        )
        flops = {layer["layer"]: layer["flops"] for layer in profile["layers"]}
        self.assertEqual(flops, {f"model/{NASTY}": 2 * 1600 * 27, "model/head": 2 * 1600 * 5})
        self.assertAlmostEqual(sum(kernel["share"] for kernel in profile["kernels"]), 1)
        events = json.loads(Path("trace.json").read_text())["traceEvents"]
        self.assertEqual([event["args"] for event in events], profile["kernels"])
        table = self.kerf("profile", model, "--seconds", 0.01)
        layers, kernels = (part.splitlines() for part in table.split("\n\n")[:2])
        self.assertEqual((len(layers), len(kernels)), (1 + len(flops), 1 + len(profile["kernels"])))
        times = [layer["ms"] for layer in profile["layers"]]
        self.assertEqual(times, sorted(times, reverse=True))
        Path("nasty.kir").write_text(text := self.kerf("ir", model))
        self.assertEqual(self.kerf("opt", "nasty.kir"), text)

    def test_says_what_bounds_a_layer_and_what_to_try(self):
        model = self.sequential([None, 2048], ("Dense", {"units": 2048, "name": "wide"}))
        profile = ["profile", model, "--seconds", 0.05, "--json", "--batch"]
        for batch, bound in (1, "memory"), (512, "arithmetic"):
            found = json.loads(self.kerf(*profile, batch))
            self.assertEqual(found["layers"][0]["bound"], bound)
            advice = " ".join(found["advice"])
            self.assertIn("kerf quantize", advice)
            self.assertEqual("larger batch" in advice, batch == 1)

    def test_advises_nothing_that_cannot_help_or_be_done(self):
        def advice(shape, *layers):
            profile = "profile", self.sequential(shape, *layers), "--seconds", 0.01, "--json"
            return " ".join(json.loads(self.kerf(*profile, "--batch", 32))["advice"])

        pointwise = "Conv2D", {"filters": 4, "kernel_size": 1}
        self.assertNotIn("reading weights", advice([None, 128, 128, 4], pointwise))
        odd, even = (("Dense", {"units": units}) for units in (17, 16))
        self.assertIn("rounder", advice([None, 4096], odd, even))
        self.assertNotIn("rounder", advice([None, 4096], odd))
        depthwise = "DepthwiseConv2D", {"kernel_size": 3}
        self.assertNotIn("rounder", advice([None, 64, 64, 17], depthwise, even))

    def test_splits_a_training_step_into_its_passes(self):
        flags = "--train", "--loss", "mse", "--batch", 64, "--seconds", 0.01, "--json"
        profile = json.loads(self.kerf("profile", self.small_cnn(), *flags))
        phases = {k["phase"] for k in profile["kernels"] if k["layer"] == "model/mix"}
        self.assertLessEqual({"forward", "backward"}, phases)
        self.assertIn("update", {kernel["phase"] for kernel in profile["kernels"]})
        for layer in profile["layers"]:
            parts = layer["forward_ms"] + layer["backward_ms"] + layer["update_ms"]
            self.assertAlmostEqual(parts, layer["ms"])

    def test_tells_perf_the_kernels_names(self):
        script = 'KERF_PERF_MAP=1 "$@" >&2 & wait; cat /tmp/perf-$!.map; rm /tmp/perf-$!.map'
        command = KERF, "bench", self.small_cnn(), "--seconds", 0.01
        names = self.call("bash", "-c", script, "bash", *command)
        self.assertRegex(names, r"(?m)^[0-9a-f]+ [0-9a-f]+ kernel\.mix\.conv_")


class PictureTest(InspectionCase):
    def test_a_plot_has_each_layer_and_edge_and_keeps_names_as_text(self):
        self.kerf("plot", self.small_cnn(NASTY), "--output", "model.svg")
        svg = ElementTree.parse("model.svg").getroot()
        texts = [element.text for element in svg.iterfind(".//{*}text")]
        self.assertIn(NASTY.replace("\n", "\\x0a"), texts)
        self.assertIn("Dense (None, 5)", texts)
        self.assertEqual(len(svg.findall(".//{*}path[@class='edge']")), 5)
        self.kerf("plot", self.small_cnn("a\uffff"), "--output", "model.svg")
        self.assertIn("a\ufffd", ElementTree.parse("model.svg").getroot().itertext())

    def test_a_page_needs_no_other_program_and_graphviz_can_have_a_dot_file(self):
        with mock.patch.dict(os.environ, PATH=""):
            self.kerf("plot", self.small_cnn(), "--output", "model.dot")
            self.kerf("view", "model.json", "--seconds", 0.01, "--output", "page.html")
        self.assertIn("n4 -> n5", Path("model.dot").read_text())

    @needs("chromium")
    def test_the_page_works_offline_in_a_browser(self):
        self.kerf("view", self.small_cnn(NASTY), "--seconds", 0.01, "--output", "page.html")
        browser = Browser()
        self.addCleanup(browser.close)
        browser.open("page.html")
        self.assertEqual(len(browser.texts("script")), 2)

        browser.click("#n3")  # The ReLU is in the convolution's kernel.
        self.assertEqual(browser.texts("tr.picked td")[3:5], [NASTY, "conv+add+relu"])
        browser.click("[data-tab=ir]")
        browser.value("showTab('ir')")  # It waits for the text to be unpacked.
        self.assertRegex("".join(browser.texts("#ir .picked")), '^ *%\\d+ = relu .*"model/bend"$')
        browser.click("[data-tab=arena]")
        self.assertIn("f32[1,10,10,16]", "".join(browser.texts("#arena .picked")))

        browser.click("#search")
        browser.type("HEAD")
        self.assertEqual(browser.texts("#count") + browser.texts("#remarks b"), ["1 of 1", "head"])
        self.assertIn("dot runs as", "".join(browser.texts("#remarks p")))
        for button, measure in (
            ("#zoom-in", "document.querySelector('#n5').getBoundingClientRect().width"),
            ("#theme", "getComputedStyle(document.body).backgroundColor"),
        ):
            before = browser.value(measure)
            browser.click(button)
            self.assertNotEqual(browser.value(measure), before)
        self.assertEqual(browser.complaints(), [])
        self.assertEqual(browser.requests(), [Path("page.html").resolve().as_uri()])
