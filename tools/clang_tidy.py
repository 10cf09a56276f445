"""Runs clang-tidy in parallel, skipping what has passed before with the same content."""

import hashlib
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compile_commands import clang_flags, public_include_folder
from workspace import CACHE, ROOT, TOOLCHAIN, files_under, with_headers

PASSED = CACHE / "clang-tidy"
FINDING = re.compile(r"^(?=\S+:\d+:\d+: (?:fatal error|error|warning): )", re.MULTILINE)


def translation_units(files: Sequence[Path], includes: Mapping[Path, set[Path]]) -> list[Path]:
    """The sources among `files`, and for each header that they miss a source that includes it."""
    units = [file for file in files if file.suffix == ".cc"]
    for header in (file for file in files if file.suffix == ".h"):
        users = [source for source, included in includes.items() if header in included]
        if not set(users) & set(units):
            own = header.with_suffix(".cc")
            units.append(own if own in users else next(iter(users), header))
    return units


def fingerprint(unit: Path, root: Path = ROOT) -> str:
    """Covers all that the verdict depends on, but not where the checkout is."""
    settings = root / "tools/compile_commands.py", root / "tools/toolchain.txt"
    configs = (folder / ".clang-tidy" for folder in unit.parents if folder.is_relative_to(root))
    digest = hashlib.sha256(bytes(unit.relative_to(root)))
    for file in sorted({*with_headers(unit, root), *settings, *configs}):
        if file.exists():
            digest.update(bytes(file.relative_to(root)))
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def findings(unit: Path) -> list[str]:
    key = fingerprint(unit)
    if (PASSED / key).exists():
        return []
    done = subprocess.run(
        [TOOLCHAIN / "bin/clang-tidy", "--quiet", unit, "--", *clang_flags()],
        capture_output=True,
        errors="replace",
        check=False,
    )
    if done.returncode == 0:
        if fingerprint(unit) == key:  # Or else a file was edited meanwhile.
            PASSED.mkdir(exist_ok=True)
            (PASSED / key).touch()
        return []
    text = done.stdout.replace(f"{public_include_folder()}/kerf/", "").replace(f"{ROOT}/", "")
    crash = f"{unit}: clang-tidy exited with {done.returncode}\n{done.stderr}"
    return [finding for finding in FINDING.split(text) if finding] or [crash]


def passes(files: Sequence[Path]) -> bool:
    """Prints each finding once, however many sources include the header that it is in."""
    includes = {file: with_headers(file) for file in files_under(ROOT) if file.suffix == ".cc"}
    printed: set[str] = set()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for found in pool.map(findings, translation_units(files, includes)):
            for finding in found:
                if finding not in printed:
                    printed.add(finding)
                    print(finding, end="", flush=True)
    return not printed
