"""Gives hatchling the package that Bazel builds, for the Python that is building the wheel."""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PLATFORM = "manylinux_2_34_x86_64"  # The toolchain's sysroot.


class BazelHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            raise SystemExit("Kerf runs on Linux on x86-64 only.")
        if version == "editable":
            raise SystemExit("Kerf has no editable install. Use PYTHONPATH=bazel-bin/python.")
        self.folder = tempfile.TemporaryDirectory()
        package = Path(self.folder.name, "kerf")
        # These are how pip isolates a build, and would hide the user's own pip from ./dev.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        environment["KERF_PYTHON"] = os.path.realpath(sys.executable)
        command = [Path(self.root, "dev"), "package", "--only", "module", package]
        subprocess.run(list(map(str, command)), env=environment, check=True)

        own = f"cp3{sys.version_info.minor}"
        abi = "cp312-abi3" if (package / "_core.abi3.so").exists() else f"{own}-{own}"
        build_data.update(tag=f"{abi}-{PLATFORM}", pure_python=False)
        build_data["force_include"][str(package)] = "kerf"
        build_data["force_include"][str(Path(self.root, "python/keras_kerf"))] = "keras_kerf"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
