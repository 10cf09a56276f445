"""A base for tests that use the built `kerf` as a user would, in a folder of their own."""

import contextlib
import importlib
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from workspace import ROOT

Test = TypeVar("Test", bound=Callable[..., Any])
KERF = ROOT / "bazel-bin/cli/kerf"


def needs(*programs: str) -> Callable[[Test], Test]:
    """Skips a test on a machine that lacks the programs. .ci/run installs them all."""
    missing = [program for program in programs if not shutil.which(program)]
    return unittest.skipIf(missing, f"needs {', '.join(missing)}")


def import_kerf() -> ModuleType:
    """The Python package that Bazel has built."""
    sys.path.insert(0, str(ROOT / "bazel-bin/python"))
    return importlib.import_module("kerf")


def code_blocks(page: Path, language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


class CliCase(unittest.TestCase):
    def setUp(self) -> None:
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))

    def attempt(self, *command: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
        words = list(map(str, command))
        return subprocess.run(words, input=stdin, capture_output=True, text=True, check=False)

    def call(self, *command: object, stdin: str = "") -> str:
        done = self.attempt(*command, stdin=stdin)
        self.assertEqual(done.returncode, 0, f"{command}\n{done.stdout[-999:]}{done.stderr}")
        return done.stdout

    def kerf(self, *arguments: object) -> str:
        return self.call(KERF, *arguments)

    def assert_refused(self, arguments: list[object], *words: str) -> None:
        before = set(Path().iterdir())
        done = self.attempt(KERF, *arguments)
        self.assertEqual(done.returncode, 1, done.stderr)
        for word in words:
            self.assertIn(word, done.stderr)
        self.assertEqual(set(Path().iterdir()), before)

    def predict(self, model: object, x: np.ndarray, *flags: object) -> np.ndarray:
        np.save("x.npy", x)
        self.kerf("run", model, "--input", "x.npy", "--output", "y.npz", *flags)
        return np.asarray(np.load("y.npz")["y0"])

    def case(self, label: str) -> Path:
        """Unpacks a conformance case, such as "graph/resnet", and returns its folder."""
        with tarfile.open(ROOT / f"tests/conformance/cases/{label.split('/')[0]}.tar.xz") as tar:
            tar.extractall(members=[m for m in tar if f"{label}/" in m.name], filter="data")
        return Path(label)

    def sequential(
        self, shape: list[int | None], *layers: tuple[str, dict[str, Any]], name: str = "model"
    ) -> str:
        """Writes a JSON config, and returns its name. The first layer may be an InputLayer."""
        inputs = dict(layers[0][1]) if layers[0][0] == "InputLayer" else {}
        all_layers = [("InputLayer", inputs | {"batch_shape": shape}), *layers[bool(inputs) :]]
        configs = [{"class_name": kind, "config": config} for kind, config in all_layers]
        config = {"class_name": "Sequential", "config": {"name": name, "layers": configs}}
        Path("model.json").write_text(json.dumps(config))
        return "model.json"

    def with_weights(self, config: str, x: np.ndarray, y: np.ndarray, seed: int = 0) -> str:
        """Gives a config fresh weights, hardly trained, and returns the file's name."""
        np.savez("step.npz", x0=x, y0=y)
        flags = ["--loss", "mse", "--learning-rate", 1e-30, "--seed", seed]
        self.kerf("train", config, "--data", "step.npz", "--output", "model.keras", *flags)
        return "model.keras"
