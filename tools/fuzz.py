"""Fuzzes the readers of files with libFuzzer, under ASan and UBSan.

Each target's corpus stays in the cache and grows from run to run. Once a finding is mended, move
its input to tests/fuzz/findings/TARGET, where the tests replay it.
"""

import argparse
import gzip
import io
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from workspace import CACHE, ROOT, build

SAMPLES = ROOT / "tests/formats/data"
LARGEST_MODEL = 150_000
# A sound model may want any amount of memory. Not getting it must be an error, and no crash.
SMALL_MACHINE = "allocator_may_return_null=1:max_allocation_size_mb=64"
# An input's memory fits in so small a quarantine. Replay a finding for its allocations' stacks.
QUICK = "malloc_context_size=0:quarantine_size_mb=8:detect_stack_use_after_return=0"


def models() -> Iterator[bytes]:
    for archive in sorted((ROOT / "tests/conformance/cases").glob("*.tar.xz")):
        with tarfile.open(archive) as cases:
            for member in cases:
                is_model = member.name.endswith((".keras", ".h5")) and member.size < LARGEST_MODEL
                if is_model and (file := cases.extractfile(member)):
                    yield file.read()


def programs() -> Iterator[bytes]:
    """Random programs, as they are traced and after each pass."""
    search = build("//tests/runtime:random_search")
    texts = subprocess.run([search, "print", "0", "150"], capture_output=True, check=True).stdout
    return (text for text in texts.split(b"\0") if len(text) < 6000)


def arrays() -> Iterator[bytes]:
    for path in SAMPLES.glob("*.np[yz]"):
        yield path.read_bytes()
    with zipfile.ZipFile(SAMPLES / "pickled.keras") as model:
        pickles = io.BytesIO(model.read("model.weights.npz"))
    for container in pickles, SAMPLES / "layouts.npz", SAMPLES / "corners.npz":
        with zipfile.ZipFile(container) as archive:
            yield from map(archive.read, archive.namelist())


def idx_files() -> Iterator[bytes]:
    for code, dtype in (8, "u1"), (11, ">i2"), (13, ">f4"):
        plain = bytes([0, 0, code, 2, 0, 0, 0, 2, 0, 0, 0, 3]) + np.ones(6, dtype).tobytes()
        yield from (plain, gzip.compress(plain))


def safetensors_files() -> Iterator[bytes]:
    for dtype, size in ("BF16", 2), ("BOOL", 1), ("F64", 8):
        header = f'{{"a":{{"dtype":"{dtype}","shape":[2,3],"data_offsets":[0,{6 * size}]}}}}'
        yield len(header).to_bytes(8, "little") + header.encode() + bytes(6 * size)


def onnx_files() -> Iterator[bytes]:
    """ONNX's node tests."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([ROOT / "dev", "onnx", "--write-nodes", folder], check=True)
        yield from (
            file.read_bytes() for file in Path(folder).iterdir() if file.stat().st_size < 4000
        )


def tables() -> Iterator[bytes]:
    for text in 'a,b,y\n1,2.5,cat\n"3",NA,"d""og"\n', "a;y\r\n1.000,5;2\r\n", "sep=|\n1|2\n3|4":
        yield from (text.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16"))
    yield b"id,town,paid,y\n1,Leeds,True,0\n2,York,,1\n3,leeds,False,1\n"
    for date in "2024-01-{} 13:05+01:00", "{}/01/2024", "1/{}/24 1:05 PM", "{}-Jan-24":
        yield (
            "t,y\n" + "".join(f"{date.format(day)},{day}\n" for day in (11, 12, 13, 15))
        ).encode()


def images() -> Iterator[bytes]:
    for ending in "bmp", "gif", "jpg", "png":
        yield from (path.read_bytes() for path in SAMPLES.glob(f"*.{ending}"))


# The seeds of each, and the length of its longest input.
TARGETS: dict[str, tuple[Callable[[], Iterator[bytes]], int]] = {
    "keras": (models, 40_000),
    "onnx": (onnx_files, 4000),
    "ir": (programs, 8000),
    "numpy": (arrays, 4000),
    "csv": (tables, 1000),
    "image": (images, 1500),
    "idx": (idx_files, 2000),
    "safetensors": (safetensors_files, 1000),
    "cache": (lambda: iter([bytes(80)]), 300),
}


def fuzz(fuzzer: Path, target: str, seconds: int) -> bool:
    home = CACHE / "fuzz" / target
    (home / "corpus").mkdir(parents=True, exist_ok=True)
    make_seeds, longest = TARGETS[target]
    environment = os.environ | {
        "KERF_FUZZ_TARGET": target,
        "ASAN_OPTIONS": f"{SMALL_MACHINE}:{QUICK}",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    flags = [f"-max_total_time={seconds}", f"-max_len={longest}", f"-artifact_prefix={home}/"]
    flags += ["-timeout=25", "-rss_limit_mb=4096", "-close_fd_mask=3", "-len_control=0"]
    flags += ["-entropic_scale_per_exec_time=1"]
    if target == "keras":  # Counting an edge's runs would reward each longer config.
        flags += ["-use_counters=0"]
    with tempfile.TemporaryDirectory() as seeds, (home / "log").open("w") as log:
        for number, seed in enumerate(make_seeds()):
            Path(seeds, str(number)).write_bytes(seed)
        command = [str(fuzzer), *flags, str(home / "corpus"), seeds]
        done = subprocess.run(command, env=environment, stderr=log, check=False)
    ends = re.findall(
        r"^(?:#\d+\sDONE|SUMMARY|.*Test unit).*", (home / "log").read_text("latin-1"), re.M
    )
    print(f"{target}: {'. '.join(ends)}. See {home / 'log'}", flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"by default all: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=600, help="for each target (600)")
    args = parser.parse_args()
    if unknown := set(args.targets) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()}")
    fuzzer = build("//tests/fuzz:fuzzer", "--config=sanitize")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda t: fuzz(fuzzer, t, args.seconds), args.targets or TARGETS))
    print(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
