"""The folder that the archive holds. ./dev check-packages goes on to the packages themselves."""

import re
import shutil
from pathlib import Path

from cli_case import needs
from uses import UserCase
from workspace import ROOT, TOOLCHAIN

DIST = ROOT / "bazel-bin/dist"

# It gives 0 if it has the HDF5 that it was compiled for, and that works.
USE_HDF5 = """
#include <hdf5.h>
int use_hdf5(void) {
  unsigned major, minor, release;
  H5get_libversion(&major, &minor, &release);
  if (major != H5_VERS_MAJOR || minor != H5_VERS_MINOR || release != H5_VERS_RELEASE) return 1;
  return H5Fclose(H5Fcreate("own.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT)) < 0 || H5close();
}
"""
HOST = """
#include <dlfcn.h>
#include "kerf/kerf.h"
int main() {
  const auto use_hdf5 = (int (*)())dlsym(dlopen("./libown.so", RTLD_NOW), "use_hdf5");
  kerf::Sequential model({kerf::Input({1}), kerf::layers::Dense(1, {.bias_initializer = "ones"})});
  model.Save("model.keras");
  if (use_hdf5() != 0) return 2;
  return kerf::LoadModel("model.keras")->weights()[1].value().At(0) == 1 ? use_hdf5() : 3;
}
"""


class Folder(UserCase):
    @needs("cmake", "g++")
    def test_works_after_a_move_from_the_command_line_and_from_cmake(self):
        prefix = Path(shutil.copytree(DIST, "moved here", copy_function=shutil.copy)).absolute()
        self.assert_stands_alone(prefix)
        self.assert_command_trains_and_exports(prefix / "bin/kerf")
        self.assert_cmake_project_works(prefix)

    @needs("g++", "h5cc", "pkg-config")
    def test_works_beside_a_programs_own_hdf5(self):
        Path("own.c").write_text(USE_HDF5)
        Path("host.cc").write_text(HOST)
        hdf5 = self.call("pkg-config", "--cflags", "--libs", "hdf5").split()
        self.call("gcc", "-shared", "-fPIC", "own.c", "-o", "libown.so", *hdf5)
        kerf = self.flags_from_pkg_config(DIST)
        self.call("g++", "-std=c++20", "-c", "host.cc", *kerf)
        # The loader looks first in what a program links, and last in what it opens.
        for linked in hdf5, []:
            with self.subTest(linked=bool(linked)):
                self.call("g++", "host.o", *kerf, "-Wl,--no-as-needed", *linked)
                self.call("./a.out")

    def symbols(self, file, *flags):
        """They stay mangled, since a demangled template begins with its return type."""
        table = self.call(TOOLCHAIN / "bin/x86_64-conda-linux-gnu-nm", "-DP", *flags, file)
        rows = map(str.split, table.splitlines())
        return [name.split("@")[0] for name, kind, *_ in rows if kind != "A"]  # A is a version.

    def test_shares_no_symbol_but_those_of_the_c_and_cpp_runtimes(self):
        names = "libc.so.6", "libm.so.6", "ld-linux-x86-64.so.2"
        runtimes = [next(TOOLCHAIN.glob(f"x86_64-*/sysroot/lib64/{name}")) for name in names]
        runtimes += DIST / "lib/kerf/libgcc_s.so.1", DIST / "lib/kerf/libkerf-stdc++.so.6"
        # With those that the runtimes and Abseil look for themselves, such as a profiler's.
        common = {"__morestack", "__gcov_dump", "__gcov_flush"}.union(*map(self.symbols, runtimes))
        libraries = set(DIST.glob("lib/kerf/*")).difference(runtimes)
        self.assertGreater(len(libraries), 9)
        for file in *libraries, DIST / "lib/libkerf.so":
            flags = [] if file in libraries else ["--undefined-only"]
            shared = {s for s in self.symbols(file, *flags) if not s.startswith("kerf.")}
            self.assertEqual(shared - common, set(), file.name)

    def test_exports_the_api_alone(self):
        symbols = self.symbols(DIST / "lib/libkerf.so", "--defined-only")
        internal = r"\d+(ir|passes|codegen|runtime|formats|graph|training|cli)\d"
        strays = [s for s in symbols if not re.match(rf"_Z[A-Z]+4kerf(?!{internal})", s)]
        self.assertEqual(strays, ["kerf_command_line"])

    def test_has_a_licence_for_what_it_carries(self):
        licences = {folder.name: list(folder.iterdir()) for folder in DIST.glob("share/licenses/*")}
        self.assertLessEqual({"kerf", "llvmdev", "onednn", "hdf5", "libstdcxx"}, licences.keys())
        for name, files in licences.items():
            self.assertTrue([file for file in files if file.name != "PACKAGE"], name)
