"""Follows each page of docs/tutorials: saves its files, and runs its commands."""

import os
import re
import sys
from pathlib import Path

import numpy as np
from cli_case import KERF, CliCase, needs
from workspace import ROOT, TOOLCHAIN

DIST = ROOT / "bazel-bin/dist"
# scikit-learn is in the toolchain, and Keras is here.
SHELL = f"""
exec 2>&1
python() {{
  if [[ $1 == *_data.py ]]; then {TOOLCHAIN}/bin/python -E "$@"; else {sys.executable} "$@"; fi
}}
PATH={KERF.parent}:$PATH
export PKG_CONFIG_PATH={DIST}/lib/pkgconfig
"""


def number_after(word, text):
    return float(re.findall(rf"{word}'?:? ([\d.]+)", text)[-1])


@needs("gcc", "g++", "node", "pkg-config")
class Tutorials(CliCase):
    def follow(self, name):
        """What each block of commands prints."""
        page = (ROOT / f"docs/tutorials/{name}.md").read_text()
        printed = []
        for file, language, text in re.findall(r"(?:`(\S+)`:\n\n)?```(\w*)\n(.*?)```", page, re.S):
            if file:
                Path(file).write_text(text)
            elif language == "sh":
                printed.append(self.call("bash", "-ec", SHELL + text))
        return printed

    def test_a_table_to_c(self):
        trained, called = self.follow("table")
        # scikit-learn's MLP of that size gets 26 to 30 of these 30 right, by its seed.
        self.assertGreater(number_after("accuracy", trained), 25 / 30)
        self.assertGreater(number_after("barolo", called), 0.95)

    def test_a_keras_script_to_javascript_and_on_to_int8(self):
        trained, called = self.follow("keras")
        accuracy = number_after("accuracy", trained)
        self.assertGreater(accuracy, 0.9)
        self.assertEqual(called, "It reads 7\n")
        _, quantized, _ = self.follow("int8")
        self.assertGreater(number_after("accuracy", quantized), accuracy - 0.02)
        weights = 10 * 32 + 289 * 64 + 1025 * 10
        saved = os.path.getsize("digits.onnx") - os.path.getsize("small.onnx")
        self.assertAlmostEqual(saved / weights, 3, delta=0.2)

    def test_numbers_in_cpp_to_a_library(self):
        trained, called = self.follow("cpp")
        want = np.array([64 * np.sin(1.6), 25 * np.sin(0.6)]) / 9.81
        got = np.array(re.search(r"\[\[(.*)\],\n \[(.*)\]\]", trained).groups(), float)
        np.testing.assert_allclose(got, want, atol=0.25)
        self.assertAlmostEqual(float(called.split()[0]), got[0], delta=1e-4)
