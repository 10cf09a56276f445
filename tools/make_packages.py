"""Makes the archive for C++ and the wheel for Python."""

import argparse
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from workspace import ROOT, build

TREES = {"library": "//:dist", "module": "//python:kerf"}


def copy_tree(target: str, folder: Path) -> None:
    """Bazel's own copy is read-only."""
    shutil.copytree(build(target), folder, dirs_exist_ok=True)
    for path in (folder, *folder.rglob("*")):
        is_program = path.is_dir() or path.parent.name == "bin" or ".so" in path.name
        path.chmod(0o755 if is_program else 0o644)


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def make_archive(folder: Path) -> Path:
    with tempfile.TemporaryDirectory() as temporary:
        tree = Path(temporary, "kerf")
        copy_tree(TREES["library"], tree)
        version = subprocess.check_output([tree / "bin/kerf", "--version"], text=True).split()[1]
        path = folder / f"kerf-{version}-linux-x86_64.tar.gz"
        with tarfile.open(path, "w:gz", compresslevel=6) as archive:
            archive.add(tree, f"kerf-{version}", filter=anonymous)
    return path


def make_wheel(folder: Path) -> Path:
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(folder)]
    subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
    return max(folder.glob("kerf_compiler-*.whl"), key=lambda wheel: wheel.stat().st_mtime)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev package", description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=ROOT / "dist")
    parser.add_argument("--only", choices=TREES, help="put that in the folder, unpacked")
    args = parser.parse_args()
    folder = args.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if args.only:
        # pip and other projects' Bazel build in a clone that they then drop.
        is_fresh_clone = not (ROOT / "bazel-bin").exists()
        copy_tree(TREES[args.only], folder)
        if is_fresh_clone:
            subprocess.run([ROOT / "dev", "bazel", "clean", "--expunge"], check=True)
        return
    for package in make_archive(folder), make_wheel(folder):
        print(f"{package}: {package.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
