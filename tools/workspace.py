"""Where the checkout, the toolchain and the cache are, and which files the project has."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLCHAIN = Path(os.environ["KERF_TOOLCHAIN"])
CACHE = Path(os.environ["KERF_CACHE"])
CORES = len(os.sched_getaffinity(0))

INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


def build(target: str, *flags: str) -> Path:
    """Builds a Bazel target, and returns the file that is named after it."""
    bazel = [str(ROOT / "dev"), "bazel"]
    subprocess.run([*bazel, "build", *flags, target], check=True)
    folder = subprocess.check_output([*bazel, "info", *flags, "bazel-bin"], text=True).strip()
    return Path(folder, target.replace(":", "/").lstrip("/"))


def files_under(folder: Path) -> Iterator[Path]:
    """Leaves out hidden entries, links (Bazel's outputs) and virtual environments."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.is_symlink():
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not (path / "pyvenv.cfg").exists():
            yield from files_under(path)


def with_headers(source: Path, root: Path = ROOT) -> set[Path]:
    """The file, and every file of the project that it includes, directly or not."""
    found, pending = {source}, [source]
    while pending:
        file = pending.pop()
        for name in map(os.fsdecode, INCLUDE.findall(file.read_bytes())):
            candidates = file.parent / name, root / name.removeprefix("kerf/")
            header = next((path.resolve() for path in candidates if path.is_file()), None)
            if header and header not in found:
                found.add(header)
                pending.append(header)
    return found
