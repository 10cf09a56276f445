"""Programs that are no models: a C++ function, and IR that has been edited."""

import json
import re
from pathlib import Path

import numpy as np
from cli_case import CliCase, needs
from workspace import ROOT

GCC = "gcc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I."
SCALED = """
# By hand.
func (%x: f32[2], %gain: f32[], var %bias: f32[2] = [10, 20]) {
  %0 = mul %x, %gain : f32[2] @"scale"
  %1 = add %0, %bias : f32[2] @"shift"
  return %1
}"""
LINES = """#include <iostream>
#include "kerf/kerf.h"
int main() {
  const auto function = kerf::Jit([](kerf::Tensor x) {
    kerf::Tensor y = Sin(x);
    return y += x;
  });
  const kerf::Program program = function.ToProgram({{"x", {2}}});
  std::cout << kerf::inspect::ProgramText(program, {kerf::Array::Zeros({2})}, {.pass = "trace"});
}"""


def filtered(rows):
    state, covariance, sensor = np.zeros(4), 100 * np.eye(4), np.eye(2, 4)
    for seconds, *seen in rows:
        motion = np.eye(4) + seconds * np.eye(4, k=2)
        state = motion @ state
        covariance = motion @ covariance @ motion.T + 0.01 * seconds * np.eye(4)
        spread = sensor @ covariance @ sensor.T + 0.25 * np.eye(2)
        gain = covariance @ sensor.T @ np.linalg.inv(spread)
        state = state + gain @ (seen - sensor @ state)
        covariance = (np.eye(4) - gain @ sensor) @ covariance
        yield state


class ProgramTest(CliCase):
    def run_whole(self, program, **arrays):
        np.savez("in.npz", **arrays)
        self.kerf("run", program, "--input", "in.npz", "--output", "out.npz")
        return np.load("out.npz")["y0"]

    @needs("gcc")
    def test_c_calls_a_kalman_filter_by_its_arguments_names(self):
        self.call(ROOT / "bazel-bin/examples/kalman/kalman")
        self.assertIn(
            "in_covariance, const float* in_seen, const float* in_seconds, float* out_state",
            Path("kalman.h").read_text(),
        )
        self.call(*GCC, ROOT / "examples/kalman/track.c", "-L.", "-lkalman", "-Wl,-rpath,$ORIGIN")
        random = np.random.default_rng(0)
        seconds = random.uniform(0.5, 1.5, (30, 1))
        rows = np.hstack([seconds, seconds.cumsum(0) * [1, -2] + random.normal(0, 0.5, (30, 2))])
        printed = self.call("./a.out", stdin=" ".join(map(str, rows.flat)))
        want = np.array(list(filtered(rows)))
        np.testing.assert_allclose(np.array(printed.split(), float), want.ravel(), atol=1e-3)
        first = {"state": np.zeros(4), "covariance": 100 * np.eye(4), "seen": rows[0, 1:]}
        got = self.run_whole("libkalman.so", seconds=rows[0, 0], **first)
        np.testing.assert_allclose(got, want[0], atol=1e-5)

    def test_ir_goes_wherever_a_model_goes(self):
        Path("it.kir").write_text(SCALED)
        self.kerf("compile", "it.kir", "--output", "libit.so")
        for program in "it.kir", "libit.so":
            np.testing.assert_array_equal(self.run_whole(program, gain=3, x=[1, 2]), [13, 26])
            report = self.kerf("bench", program, "--seconds", 0.01, "--json")
            self.assertGreater(json.loads(report)["calls"], 0)
        self.assertIn("fusion", self.kerf("ir", "it.kir"))
        self.assertIn("mul+add", self.kerf("profile", "it.kir", "--seconds", 0.01))
        self.kerf("view", "it.kir", "--input", "in.npz", "--seconds", 0.01, "--output", "it.html")
        self.assertIn('{"name": "shift", "scope": "shift"}', Path("it.html").read_text())

    @needs("g++")
    def test_a_functions_ops_carry_their_lines(self):
        Path("main.cc").write_text(LINES)
        dist = ROOT / "bazel-bin/dist"
        linked = f"-I{dist}/include", f"-L{dist}/lib", f"-Wl,-rpath,{dist}/lib", "-lkerf"
        self.call("g++", "-std=c++20", "-g", "main.cc", *linked)
        scopes = re.findall(r'= (\w+) .*@"(.*)"', self.call("./a.out"))
        self.assertEqual(scopes, [("sin", "main.cc:5"), ("add", "main.cc:6")])

    def test_a_trace_with_free_sizes_runs_at_any(self):
        layers = ("GRU", {"units": 3, "return_sequences": True}), ("GlobalAveragePooling1D", {})
        model = self.with_weights(
            self.sequential([None, None, 2], *layers), np.ones((1, 1, 2)), np.ones((1, 3))
        )
        flags = "--free-sizes", "--after", "trace", "--constants", "--shape", "x0=None,4,2"
        Path("free.kir").write_text(self.kerf("ir", model, *flags))
        for shape in (1, 1, 2), (3, 7, 2):
            x = np.random.default_rng(0).normal(size=shape)
            np.testing.assert_allclose(
                self.run_whole("free.kir", x0=x), self.predict(model, x), atol=1e-6
            )
        resizing = "Resizing", {"height": 2, "width": 2, "antialias": True, "name": "r"}
        text = self.kerf(
            "ir", self.sequential([None, None, 2, 1], resizing), *flags[:-1], "x0=None,4,2,1"
        )
        self.assertRegex(text, r'# "model/r": .* x0_1, .*\nfunc \(%x0: f32\[batch..\d+,4,2,1\]')

    def test_a_batch_is_not_free_where_each_call_assigns(self):
        Path("it.kir").write_text("""func (%x: f32[n..64], var %calls: f32[] = 1) {
          %0 = add %calls, %calls : f32[]  %1 = mul %x, %0 : f32[n..64]
          update %calls = %0  return %1 }""")
        self.assert_refused(["compile", "it.kir", "--output", "lib.so"], '"calls" is assigned once')

    def test_what_ir_lacks_is_refused(self):
        Path("it.kir").write_text(SCALED)
        self.assert_refused(["summary", "it.kir"], "it.kir", "has no layers")
        self.assert_refused(["bench", "it.kir", "--train"], "has one step")
        self.assert_refused(["bench", "it.kir", "--batch", 2], "free first axis")
        Path("planned.kir").write_text(self.kerf("ir", "it.kir", "--constants"))
        np.testing.assert_array_equal(self.run_whole("planned.kir", x0=[1, 2], x1=1), [11, 22])
        self.assert_refused(["compile", "planned.kir", "--output", "lib.so"], "planned for one")
