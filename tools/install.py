"""install.py PINS PREFIX CACHE: installs conda-forge packages where no conda client is on PATH."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(pins: Path, prefix: Path, cache: Path) -> None:
    lines = map(str.strip, pins.read_text().splitlines())
    pinned = [line.split("=") for line in lines if line and not line.startswith("#")]
    records = await rattler.solve(
        ["conda-forge"],
        [f"{name} =={version} {build}" for name, version, build in pinned],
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
    # Rattler's threads outlive the event loop, and can crash an interpreter that is shutting down.
    os._exit(0)
