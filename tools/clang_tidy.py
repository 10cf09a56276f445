"""Runs clang-tidy in parallel, skipping what has passed before with the same content.

Much of its time goes on parsing the libraries' headers, so it reads several sources as one where
their private names allow.
"""

import functools
import hashlib
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compile_commands import clang_flags, public_include_folder
from workspace import CACHE, CORES, ROOT, files_under, with_headers

PASSED = CACHE / "clang-tidy"
FINDING = re.compile(r"^(?=\S+:\d+:\d+: (?:fatal error|error|warning): )", re.MULTILINE)
# What a line at the left margin declares, which clang-format makes a reliable sign.
DECLARED = re.compile(
    r"^(?:using .*?|(?![#}/]|namespace|TEST|INSTANTIATE)\S.*?)(\w+)(?:\(| [={:]|;| final)",
    re.MULTILINE,
)
# Many sources define these, so in a batch each has its own spelling of them.
RENAMED = ("kRegistered", "main")
LARGEST_BATCH = 12


@functools.cache
def program() -> Path:
    folder = subprocess.check_output([ROOT / "dev", "environment", "tidy"], text=True)
    return Path(folder.strip(), "bin/clang-tidy")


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
    settings = (root / "tools" / n for n in ("compile_commands.py", "toolchain.txt", "tidy.txt"))
    configs = (folder / ".clang-tidy" for folder in unit.parents if folder.is_relative_to(root))
    digest = hashlib.sha256(bytes(unit.relative_to(root)))
    for file in sorted({*with_headers(unit, root), *settings, *configs}):
        if file.exists():
            digest.update(bytes(file.relative_to(root)))
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def declarations(unit: Path) -> dict[str, str]:
    """For each name, its line if that may be repeated, and otherwise the file."""
    lines = (
        line
        for line in unit.read_text().splitlines()
        if "::" not in line.split("(")[0].split(" ")[-1] or line.startswith("using")
    )
    found = ((line, DECLARED.match(line)) for line in lines)
    return {
        name[1]: line if line.startswith("using") else str(unit)
        for line, name in found
        if name and name[1] not in RENAMED
    }


def batches(units: Sequence[Path]) -> list[list[Path]]:
    """Sources of one top folder, no two of which give a name different meanings."""
    made: list[tuple[list[Path], dict[str, str]]] = []
    for unit in units:
        own = declarations(unit) | {"/": unit.relative_to(ROOT).parts[0]}
        for batch, names in made:
            if len(batch) < LARGEST_BATCH and all(names.get(k, v) == v for k, v in own.items()):
                batch.append(unit)
                names.update(own)
                break
        else:
            made.append(([unit], own))
    return sorted((batch for batch, _ in made), key=len, reverse=True)


def joined_source(batch: Sequence[Path]) -> str:
    lines = []
    for number, unit in enumerate(batch):
        lines += [f"#define {name} {name}{number}  // NOLINT" for name in RENAMED]
        lines += [f'#include "{unit}"', *(f"#undef {name}" for name in RENAMED)]
    return "\n".join(lines)


def findings(batch: Sequence[Path]) -> list[str]:
    keys = list(map(fingerprint, batch))
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as joined:
        print(joined_source(batch), file=joined, flush=True)
        command = [str(program()), "--quiet", f"--config-file={ROOT}/.clang-tidy"]
        done = subprocess.run(
            [*command, joined.name, "--", *clang_flags()],
            capture_output=True,
            errors="replace",
            check=False,
        )
    if len(batch) > 1 and "[clang-diagnostic-error]" in done.stdout:  # Names clash after all.
        half = len(batch) // 2
        return findings(batch[:half]) + findings(batch[half:])
    text = done.stdout.replace(f"{public_include_folder()}/kerf/", "").replace(f"{ROOT}/", "")
    found = [finding for finding in FINDING.split(text) if finding]
    if done.returncode and not found:
        return [f"{batch[0]}: clang-tidy exited with {done.returncode}\n{done.stderr}"]
    at_fault = {ROOT / finding.split(":")[0] for finding in found}
    PASSED.mkdir(exist_ok=True)
    for unit, key in zip(batch, keys):
        is_clean = at_fault <= set(batch) - {unit}
        if is_clean and fingerprint(unit) == key:  # Or else a file was edited meanwhile.
            (PASSED / key).touch()
    return found


def passes(files: Sequence[Path]) -> bool:
    """Prints each finding once, however many sources include the header that it is in."""
    includes = {file: with_headers(file) for file in files_under(ROOT) if file.suffix == ".cc"}
    units = [
        u for u in translation_units(files, includes) if not (PASSED / fingerprint(u)).exists()
    ]
    printed: set[str] = set()
    with ThreadPoolExecutor(CORES) as pool:
        for found in pool.map(findings, batches(units)):
            for finding in found:
                if finding not in printed:
                    printed.add(finding)
                    print(finding, end="", flush=True)
    return not printed
