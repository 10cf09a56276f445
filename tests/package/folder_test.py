"""The folder that the archive holds. ./dev check-packages goes on to the packages themselves."""

import re
import shutil
from pathlib import Path

from cli_case import needs
from uses import UserCase
from workspace import ROOT, TOOLCHAIN

DIST = ROOT / "bazel-bin/dist"


class Folder(UserCase):
    @needs("cmake", "g++")
    def test_works_after_a_move_from_the_command_line_and_from_cmake(self):
        prefix = Path(shutil.copytree(DIST, "moved here", copy_function=shutil.copy)).absolute()
        self.assert_stands_alone(prefix)
        self.assert_command_trains_and_exports(prefix / "bin/kerf")
        self.assert_cmake_project_works(prefix)

    def test_exports_the_api_alone(self):
        # The names stay mangled, since a demangled template begins with its return type.
        nm = TOOLCHAIN / "bin/x86_64-conda-linux-gnu-nm"
        symbols = self.call(nm, "-Dj", "--defined-only", DIST / "lib/libkerf.so").split()
        internal = r"\d+(ir|passes|codegen|runtime|formats|graph|training|cli)\d"
        strays = [s for s in symbols if not re.match(rf"_Z[A-Z]+4kerf(?!{internal})", s)]
        self.assertEqual(strays, ["kerf_command_line"])

    def test_has_a_licence_for_what_it_carries(self):
        licences = {folder.name: list(folder.iterdir()) for folder in DIST.glob("share/licenses/*")}
        self.assertLessEqual({"kerf", "llvmdev", "onednn", "hdf5", "libstdcxx"}, licences.keys())
        for name, files in licences.items():
            self.assertTrue([file for file in files if file.name != "PACKAGE"], name)
