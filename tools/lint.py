"""Runs the linters, or with --fix the formatters, on all code or on the files and folders given."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import clang_tidy
from workspace import CACHE, ROOT, TOOLCHAIN, files_under

Action = Callable[[Sequence[Path]], bool]


@dataclass(frozen=True)
class Linter:
    name: str
    reads: Callable[[Path], bool]
    check: Action
    fix: Action | None = None


def tool(name: str, *flags: str) -> Action:
    def run(files: Sequence[Path]) -> bool:
        command = [TOOLCHAIN / "bin" / name, *flags, *(file.relative_to(ROOT) for file in files)]
        return subprocess.run(list(map(str, command)), cwd=ROOT, check=False).returncode == 0

    return run


def is_cpp(file: Path) -> bool:
    return file.suffix in (".cc", ".h")


def is_starlark(file: Path) -> bool:
    return file.name in ("BUILD", "WORKSPACE") or file.suffix in (".bzl", ".BUILD")


def is_python(file: Path) -> bool:
    return file.suffix in (".py", ".pyi")


def is_python_source(file: Path) -> bool:
    return is_python(file) and not file.is_relative_to(ROOT / "tests")


# Kerf uses Bazel's native rules on purpose: loading them from rules_cc would need a download.
NATIVE_RULES = ("cc-binary", "cc-import", "cc-library", "cc-shared-library", "cc-test", "sh-test")
BUILDIFIER_WARNINGS = "-warnings=-module-docstring,-function-docstring-args," + ",".join(
    f"-native-{rule}"
    for rule in (*NATIVE_RULES, "cc-common", "cc-info", "cc-toolchain", "cc-toolchain-suite", "py")
)

LINTERS = (
    Linter(
        "clang-format",
        lambda file: is_cpp(file) or file.suffix == ".c",
        check=tool("clang-format", "--dry-run", "--Werror"),
        fix=tool("clang-format", "-i"),
    ),
    Linter(
        "buildifier",
        is_starlark,
        check=tool("buildifier", "-mode=check", "-lint=warn", BUILDIFIER_WARNINGS),
        fix=tool("buildifier", "-mode=fix"),
    ),
    Linter(
        "ruff check",
        is_python,
        check=tool("ruff", "check", "--quiet", "--no-cache"),
        fix=tool("ruff", "check", "--quiet", "--no-cache", "--select=I", "--fix"),
    ),
    Linter(
        "ruff format",
        is_python,
        check=tool("ruff", "format", "--quiet", "--no-cache", "--diff"),
        fix=tool("ruff", "format", "--quiet", "--no-cache"),
    ),
    Linter(
        "mypy",
        is_python_source,
        check=tool(
            "mypy",
            "--strict",
            "--no-warn-unused-configs",
            "--no-error-summary",
            f"--cache-dir={CACHE / 'mypy'}",
        ),
    ),
    Linter("clang-tidy", is_cpp, check=clang_tidy.passes),
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("paths", metavar="FILE_OR_FOLDER", nargs="*", type=Path, default=[ROOT])
    parser.add_argument("--fix", action="store_true", help="what ./dev format does")
    args = parser.parse_args()

    files: set[Path] = set()
    for path in map(Path.resolve, args.paths):
        if not path.exists() or not path.is_relative_to(ROOT):
            parser.error(f"{path} is not a file or folder of this checkout")
        files.update(files_under(path) if path.is_dir() else [path])

    def apply(linter: Linter) -> bool | None:
        action = linter.fix if args.fix else linter.check
        if not action or not (chosen := sorted(filter(linter.reads, files))):
            return None
        verdict = action(chosen)
        if not args.fix:
            print(f"{'ok  ' if verdict else 'FAIL'} {linter.name}", flush=True)
        return verdict

    # Checks run side by side. Fixes take turns, since two of them rewrite the same files.
    with ThreadPoolExecutor(1 if args.fix else len(LINTERS)) as pool:
        verdicts = list(pool.map(apply, LINTERS))
    if not args.fix:
        print(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed")
    return 1 if False in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
