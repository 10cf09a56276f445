"""pack.py FOLDER...: packs each group's folder as cases/GROUP.tar.xz, the same bytes every time."""

import io
import sys
import tarfile
from pathlib import Path

ARCHIVES = Path(__file__).resolve().parent / "cases"


def pack(group: Path, archive: Path) -> None:
    """Keeps names and contents alone: no time, owner or mode."""
    files = sorted(path for path in group.rglob("*") if path.is_file())
    if not files:
        sys.exit(f"{group} holds no cases")
    with tarfile.open(archive, "w:xz", format=tarfile.USTAR_FORMAT) as tar:
        for file in files:
            content = file.read_bytes()
            entry = tarfile.TarInfo(file.relative_to(group.parent).as_posix())
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))


def unpack_all(folder: Path) -> Path:
    for archive in ARCHIVES.glob("*.tar.xz"):
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")
    return folder


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        pack(folder.resolve(), ARCHIVES / f"{folder.resolve().name}.tar.xz")
