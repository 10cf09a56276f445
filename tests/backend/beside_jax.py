"""Tests that run a script on JAX and then on Kerf."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np


class BesideJax(unittest.TestCase):
    def on_both(self, script, name):
        """What the script wrote on each, as JSON."""
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for backend in "jax", "kerf":
            done = subprocess.run(
                [sys.executable, "-s", Path(__file__).with_name(script), name, folder],
                env=os.environ | {"KERAS_BACKEND": backend, "KERAS_HOME": str(folder)},
                capture_output=True,
                text=True,
                check=False,
            )
            self.assertEqual(done.returncode, 0, f"On {backend}: {done.stderr[-3000:]}")
        return [json.loads((folder / f"{b}.json").read_text()) for b in ("jax", "kerf")]

    def assert_same_logs(self, expected, found):
        """Returns the largest relative difference."""
        self.assertEqual([step.keys() for step in found], [step.keys() for step in expected])
        losses = [key for key in expected[0] if key in ("loss", "critic", "generator")]
        theirs, ours = (
            np.array([[s[k] for k in losses] for s in logs]) for logs in (expected, found)
        )
        self.assertGreater(np.ptp(theirs, axis=0).min(), 0)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)
        return abs(ours / theirs - 1).max()

    def check_example(self, name):
        expected, found = self.on_both("first_steps.py", name)
        self.assertEqual(len(expected), 5)
        difference = self.assert_same_logs(expected, found)
        print(f"{name}: five losses differ from JAX's by {difference:.1e}", file=sys.__stderr__)
