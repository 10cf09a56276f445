"""The ways in which people use an installed Kerf, each with nothing of the toolchain in reach."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
from cli_case import CliCase
from workspace import ROOT, TOOLCHAIN

CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(user C CXX)
find_package(Kerf 0.1 REQUIRED)
add_executable(program program.cc)
target_compile_options(program PRIVATE -Wall -Wextra -Werror)
target_link_libraries(program Kerf::kerf)
kerf_add_model(line trained.keras)
"""


class UserCase(CliCase):
    def setUp(self):
        super().setUp()
        path = [part for part in os.environ["PATH"].split(":") if str(TOOLCHAIN) not in part]
        self.enterContext(mock.patch.dict(os.environ, PATH=":".join(["/usr/bin", *path])))
        del os.environ["KERF_TOOLCHAIN"]

    def assert_command_trains_and_exports(self, kerf):
        x = np.linspace(-1, 1, 8, dtype="float32")[:, None]
        np.savez("line.npz", x0=x, y0=2 * x + 1)
        config = self.sequential([None, 1], ("Dense", {"units": 1}))
        flags = ["--loss", "mse", "--optimizer", "sgd", "--learning-rate", 0.3, "--epochs", 60]
        self.call(kerf, "train", config, "--data", "line.npz", "--output", "trained.keras", *flags)
        self.call(kerf, "compile", "trained.keras", "--output", "libtrained.so")
        self.call(kerf, "run", "libtrained.so", "--input", "line.npz", "--output", "y.npy")
        np.testing.assert_allclose(np.load("y.npy"), 2 * x + 1, atol=1e-3)
        self.assertNotIn("kerf", self.call("ldd", "libtrained.so"))
        ctypes.CDLL(os.path.abspath("libtrained.so"))

    def assert_stands_alone(self, prefix):
        for file in prefix / "bin/kerf", prefix / "lib/libkerf.so":
            needed = self.call("ldd", file)
            self.assertNotIn(str(TOOLCHAIN / "lib"), needed)
            self.assertNotIn("not found", needed)

    def assert_cmake_project_works(self, prefix):
        """After assert_command_trains_and_exports."""
        shutil.copy(ROOT / "tests/package/program.cc", ".")
        Path("CMakeLists.txt").write_text(CMAKE_PROJECT)
        self.call("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
        self.call("cmake", "--build", "build")
        self.call("build/program")

    def flags_from_pkg_config(self, prefix):
        environment = os.environ | {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"}
        command = ["pkg-config", "--cflags", "--libs", "kerf"]
        return subprocess.check_output(command, env=environment, text=True).split()
