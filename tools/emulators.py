"""Builds and runs C programs for the targets that are not this machine."""

import fcntl
import os
import subprocess
from dataclasses import dataclass
from functools import cache

from workspace import CACHE, ROOT

BOARD = ROOT / "examples/cortex_m"


@dataclass(frozen=True)
class Emulator:
    """Commands for a folder in which the library is, and the program is made."""

    library: str  # Whose prefix is "model".
    compiler: tuple[str, ...]  # Sources follow it, and then the linker's flags.
    linking: tuple[str, ...]
    runner: tuple[str, ...]

    def build(self, *sources: object) -> list[str]:
        return [*self.compiler, "-I.", *map(str, sources), *self.linking]


def board(cpu: str, machine: str, **memory: int) -> Emulator:
    linking = [f"-Wl,--defsym={name}={address}" for name, address in memory.items()]
    linking += [f"-Wl,-T{BOARD / 'board.ld'},--gc-sections,--fatal-warnings", "-nostartfiles"]
    return Emulator(
        "libmodel.a",
        ("arm-none-eabi-gcc", f"-mcpu={cpu}", "-mfloat-abi=hard", "-Os", str(BOARD / "startup.c")),
        ("libmodel.a", "-lm", "--specs=rdimon.specs", *linking),
        (
            "qemu-system-arm",
            "-machine",
            machine,
            "-nic",
            "none",
            "-display",
            "none",
            "-semihosting",
            "-kernel",
            "a.out",
        ),
    )


EMULATORS = {
    "aarch64": Emulator(
        "libmodel.so",
        ("aarch64-linux-gnu-gcc",),
        ("-L.", "-lmodel", "-Wl,-rpath,$ORIGIN"),
        ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "./a.out"),
    ),
    "x86_64-windows": Emulator(
        "model.dll", ("x86_64-w64-mingw32-gcc",), ("model.lib",), ("wine", "./a.exe")
    ),
    "cortex-m4": board("cortex-m4", "mps2-an386"),
    "cortex-m7": board("cortex-m7", "mps2-an500", ram_start=0x60000000),
    "cortex-m55": board("cortex-m55", "mps3-an547", flash_start=0x21000000, ram_start=0x60000000),
}


@cache
def set_up_wine() -> None:
    """In a folder of its own, with nothing to download."""
    os.environ.update(
        WINEPREFIX=str(CACHE / "wine"), WINEDEBUG="-all", WINEDLLOVERRIDES="mscoree,mshtml="
    )
    with (CACHE / "wine.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        quiet = subprocess.DEVNULL
        subprocess.run(["wine", "cmd", "/c", "exit"], stdout=quiet, stderr=quiet, check=True)


def emulator(target: str) -> Emulator:
    if target == "x86_64-windows":
        set_up_wine()
    return EMULATORS[target]
