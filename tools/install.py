"""install.py PINS PREFIX CACHE: installs conda-forge packages where no conda client is on PATH."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install(pins: Path, prefix: Path, cache: Path) -> None:
    lines = map(str.strip, pins.read_text().splitlines())
    records = await rattler.solve(
        ["conda-forge"],
        [line for line in lines if line and not line.startswith("#")],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        target_prefix=prefix,
        cache_dir=cache / "packages",
        execute_link_scripts=True,
        show_progress=sys.stderr.isatty(),
    )


if __name__ == "__main__":
    asyncio.run(install(*map(Path, sys.argv[1:])))
