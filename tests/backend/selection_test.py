"""How the backend is chosen, in a new process each time."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from cli_case import code_blocks
from workspace import ROOT

HIDE_JAX = "import sys; sys.modules['jax'] = None\n"


class Selection(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_script(self, code, **variables):
        kept = {k: v for k, v in os.environ.items() if not k.startswith("KERAS_")}
        return subprocess.run(
            [sys.executable, "-c", code],
            env=kept | {"KERAS_HOME": str(self.folder)} | variables,
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
        )

    def assert_runs(self, code, **variables):
        done = self.run_script(code, **variables)
        self.assertEqual(done.returncode, 0, done.stderr)

    def test_kerf_alone_imports_no_keras(self):
        self.assert_runs("import sys, kerf; assert 'keras' not in sys.modules")

    def test_the_import_wins_over_a_later_variable_and_is_not_remembered(self):
        self.assert_runs(
            "import kerf.keras, os; os.environ['KERAS_BACKEND'] = 'torch'\n"
            "import keras, keras_hub; assert keras.backend.backend() == 'kerf'"
        )
        self.assertNotIn("kerf", (self.folder / "keras.json").read_text())

    def test_the_variables_do_the_same(self):
        self.assert_runs(
            "import keras, keras_hub; assert float(keras.ops.sum([1, 2])) == 3",
            KERAS_BACKEND="kerf",
            KERAS_ALLOW_UNOFFICIAL_BACKEND="1",
        )

    def test_keras_on_another_backend_is_refused(self):
        done = self.run_script("import keras, kerf.keras", KERAS_BACKEND="jax")
        self.assertRegex(done.stderr, r'kerf.Error: Keras has been imported already, on its "jax"')

    def test_another_version_is_refused(self):
        record = self.folder / "keras-3.15.1.dist-info"
        record.mkdir()
        (record / "METADATA").write_text("Name: keras\nVersion: 3.15.1\n")
        done = self.run_script("import kerf.keras")
        self.assertRegex(done.stderr, r"for Keras 3.16, but Keras 3.15.1 is installed. Run: pip")

    def test_the_scripts_of_the_docs_run_with_no_other_framework(self):
        for page in "README.md", "docs/keras-backend.md":
            script = "\n".join(code_blocks(ROOT / page, "python"))
            self.assertIn("kerf.export", script)
            self.assert_runs(HIDE_JAX + script)
