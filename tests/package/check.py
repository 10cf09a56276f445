"""Makes the packages, and installs Kerf in each way that the manual offers.

The git URLs are those of this checkout, so they see what has been committed. It needs Debian's g++,
cmake, pkg-config and git, and fetches NumPy and hatchling with pip.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tools"))
from cli_case import code_blocks
from uses import UserCase
from workspace import ROOT, TOOLCHAIN

PACKAGES = Path(tempfile.gettempdir(), f"kerf-packages-{os.getpid()}")
LARGEST_WHEEL = 100e6
SYSTEM_PYTHON = shutil.which("python3")

SCRIPT = """
import kerf, numpy as np
x = np.linspace(-1, 1, 8, dtype="float32")[:, None]
model = kerf.load("trained.keras")
model.fit(x, 3 * x, epochs=60, verbose=0)
np.testing.assert_allclose(model.predict(x), 3 * x, atol=1e-3)
model.export("libtriple.so")
assert "triple_run" in open("triple.h").read()
"""

# The README's example, on two kinds of picture that are easy to tell apart.
EXAMPLE = """
#include "kerf/kerf.h"
int main() {
  kerf::Array images = kerf::Array::Zeros({2, 28, 28, 1});
  images.data<float>()[0] = 1;
  const kerf::Array labels({2}, {3, 7});
  EXAMPLE
  return kerf::LoadModel("model.keras")->Predict(images).shape() == kerf::Shape{2, 10} ? 0 : 1;
}
"""


def setUpModule():
    unittest.addModuleCleanup(shutil.rmtree, PACKAGES)
    subprocess.run([ROOT / "dev", "package", PACKAGES], check=True)


class Packages(UserCase):
    def test_the_archive_after_a_move(self):
        with tarfile.open(next(PACKAGES.glob("*.tar.gz"))) as archive:
            archive.extractall(filter="tar")
        prefix = next(Path().glob("kerf-*")).rename("moved").absolute()
        self.assert_stands_alone(prefix)
        self.assert_command_trains_and_exports(prefix / "bin/kerf")
        self.assert_cmake_project_works(prefix)
        self.call("g++", "-std=c++20", "program.cc", *self.flags_from_pkg_config(prefix))
        self.call("./a.out")

    def install(self, python, requirement):
        self.call(python, "-m", "venv", "venv")
        self.call("venv/bin/pip", "install", requirement)
        installed = self.call("venv/bin/pip", "freeze").splitlines()
        self.assertEqual(
            [re.split("[ =]", line)[0] for line in installed], ["kerf-compiler", "numpy"]
        )
        self.assert_stands_alone(next(Path("venv").glob("lib/*/site-packages/kerf")).absolute())
        self.assert_command_trains_and_exports("venv/bin/kerf")
        self.call("venv/bin/python", "-c", SCRIPT)

    def test_the_wheel(self):
        wheel = next(PACKAGES.glob("*.whl"))
        self.assertLess(wheel.stat().st_size, LARGEST_WHEEL)
        self.install(sys.executable, wheel)

    def test_the_readmes_script_with_only_the_wheel_and_keras(self):
        self.call(sys.executable, "-m", "venv", "venv")
        self.call("venv/bin/pip", "install", next(PACKAGES.glob("*.whl")), "keras~=3.16.0")
        self.assertNotRegex(self.call("venv/bin/pip", "freeze"), "jax|tensorflow|torch")
        self.call("venv/bin/python", "-c", *code_blocks(ROOT / "README.md", "python"))
        self.assertIn("model_predict", Path("model.h").read_text())

    def test_pip_from_git_for_the_systems_own_python(self):
        self.install(SYSTEM_PYTHON, f"git+file://{ROOT}")

    def test_bazel_from_git(self):
        workspace, build = code_blocks(ROOT / "docs/library.md", "starlark")
        commit = self.call("git", "-C", ROOT, "rev-parse", "HEAD").strip()
        workspace = f"""
load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")
git_repository(name = "kerf", remote = "file://{ROOT}", commit = "{commit}")
{workspace[workspace.index("load") :]}"""
        for stub in (ROOT / "third_party/stubs").iterdir():  # In place of Bazel's downloads.
            workspace += f'local_repository(name = "{stub.name}", path = "{stub}")\n'
        Path("WORKSPACE").write_text(workspace)
        Path("BUILD").write_text(build)
        example = code_blocks(ROOT / "README.md", "cpp")[0].replace('#include "kerf/kerf.h"', "")
        Path("main.cc").write_text(EXAMPLE.replace("EXAMPLE", example))

        os.environ["JAVA_HOME"] = str(TOOLCHAIN / "lib/jvm")
        bazel = [
            TOOLCHAIN / "bin/bazel-real",
            "--batch",
            f"--output_user_root={TOOLCHAIN}/share/bazel",
        ]
        self.addCleanup(self.call, *bazel, "clean", "--expunge", "--noenable_bzlmod")
        self.call(*bazel, "build", "--noenable_bzlmod", "//:train")
        self.call("bazel-bin/train")
        self.call(*bazel, "build", "--noenable_bzlmod", "//:model")


if __name__ == "__main__":
    result = unittest.main(exit=False, verbosity=2).result
    failed = len(result.failures) + len(result.errors)
    print(f"{max(result.testsRun - failed, 0)} passed, {failed} failed")
    sys.exit(1 if failed else 0)
