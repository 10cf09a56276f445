"""Writes compile_commands.json. All C++ files share their flags, so no build is needed."""

import contextlib
import hashlib
import json
import subprocess
from pathlib import Path

from workspace import CACHE, ROOT, TOOLCHAIN, files_under

TARGET = "x86_64-conda-linux-gnu"
LANGUAGE = ["-xc++", "-std=c++20", "-DNDEBUG"]
PYTHON_HEADERS = [
    "include/python3.??",
    "lib/python3.??/site-packages/nanobind/include",
    "lib/python3.??/site-packages/numpy/_core/include",
]


def public_include_folder() -> Path:
    """A folder in which `kerf` links to the checkout, so that "kerf/ir/array.h" resolves."""
    folder = CACHE / "include" / hashlib.sha256(bytes(ROOT)).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (folder / "kerf").symlink_to(ROOT)
    return folder


def schema_folder() -> Path:
    """A folder with the headers that protoc makes, as it does under Bazel."""
    folder = public_include_folder() / "schemas"
    folder.mkdir(exist_ok=True)
    for schema in (file for file in files_under(ROOT) if file.suffix == ".proto"):
        header = folder / schema.relative_to(ROOT).with_suffix(".pb.h")
        if not header.exists() or header.stat().st_mtime < schema.stat().st_mtime:
            command = TOOLCHAIN / "bin/protoc", f"-I{ROOT}", f"--cpp_out={folder}", schema
            subprocess.run(command, check=True)
    return folder


def clang_flags() -> list[str]:
    """Makes Clang see the headers that Bazel's GCC does."""
    return [
        *LANGUAGE,
        f"--target={TARGET}",
        f"--sysroot={TOOLCHAIN / TARGET / 'sysroot'}",
        f"--gcc-toolchain={TOOLCHAIN}",
        f"-I{ROOT}",
        f"-I{public_include_folder()}",
        f"-isystem{schema_folder()}",
        f"-isystem{TOOLCHAIN / 'include'}",
        *(f"-isystem{folder}" for pattern in PYTHON_HEADERS for folder in TOOLCHAIN.glob(pattern)),
    ]


def main() -> None:
    command = [str(TOOLCHAIN / "bin/clang++"), *clang_flags(), "-c"]
    entries = [
        {"directory": str(ROOT), "file": str(file), "arguments": [*command, str(file)]}
        for file in files_under(ROOT)
        if file.suffix == ".cc"
    ]
    text, path = json.dumps(entries, indent=1) + "\n", ROOT / "compile_commands.json"
    # Editors index again whenever the file is written.
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


if __name__ == "__main__":
    main()
