"""Kerf and its peers, as processes that time a case when they are asked to."""

import functools
import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from rounds import KERF, Setting
from workloads import Case

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
CLI = ROOT / "bazel-bin/cli/kerf"
Figures = dict[str, float]


class Failure(Exception):
    """Why a case has no result."""


@dataclass(frozen=True)
class PeerKind:
    title: str
    environment: str
    modes: tuple[str, ...] = ("",)  # Each is tried, at each thread count.

    @property
    def reads(self) -> tuple[str, ...]:
        """A runtime does not train, and its modes are the endings of the files that it reads."""
        return self.modes if self.environment == "runtimes" else ()


PEERS = {
    "onnxruntime": PeerKind("ONNX Runtime", "runtimes", ("onnx",)),
    "openvino": PeerKind("OpenVINO", "runtimes", ("onnx", "tflite")),
    "litert": PeerKind("LiteRT", "runtimes", ("tflite",)),
    "jax": PeerKind("JAX", "peers"),
    "tensorflow": PeerKind("TensorFlow", "tensorflow", ("Eigen", "oneDNN")),
    "xla": PeerKind("TensorFlow XLA", "tensorflow", ("thunks", "classic")),
    "torch": PeerKind("PyTorch", "peers", ("NHWC", "NCHW")),
    "inductor": PeerKind("torch.compile", "peers"),
}
# glibc then keeps freed memory, as the allocators that the frameworks' tuning guides advise do.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def output_of(*command: object, timeout: float | None = None, **variables: str) -> str:
    """Libraries log a great deal, so stderr is shown only on failure."""
    words = list(map(str, command))
    done = subprocess.run(
        words,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    if done.returncode:
        raise Failure(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr.strip()}")
    return done.stdout


@functools.cache
def python_of(environment: str) -> list[str]:
    folder = subprocess.check_output([ROOT / "dev", "environment", environment], text=True)
    return [f"{folder.strip()}/bin/python", "-B", "-s"]


@functools.cache
def model_folder() -> Path:
    recipes = "bench/workloads.py", "bench/twins.py", "bench/files.py", "tools/peers.txt"
    digest = hashlib.sha256(b"".join((ROOT / recipe).read_bytes() for recipe in recipes))
    return Path(os.environ["KERF_CACHE"], f"workloads-{digest.hexdigest()[:12]}")


def is_made_on_jax(case: Case, ending: str) -> bool:
    """TensorFlow is the quicker, but its Adam squares each use of a repeated token apart."""
    return ending == "onnx" or (ending == "losses" and case.workload.tokens)


def write_missing(cases: Iterable[Case], ending: str) -> None:
    makers = {case.file(ending): is_made_on_jax(case, ending) for case in cases}
    for environment, backend in ("peers", "jax"), ("tensorflow", "tensorflow"):
        names = (name for name, on_jax in makers.items() if on_jax == (backend == "jax"))
        if missing := sorted(name for name in names if not (model_folder() / name).exists()):
            print(f"Writing {', '.join(missing)} in {model_folder()}", file=sys.stderr)
            script = [*python_of(environment), HERE / "files.py"]
            output_of(*script, model_folder(), *missing, KERAS_BACKEND=backend)


def batch_file(case: Case) -> Path:
    path = model_folder() / case.file("npz")
    if not path.exists():
        x, y = case.data()
        partial = path.with_name(f"partial-{path.name}")
        np.savez(partial, x0=x, y0=y)
        partial.replace(path)
    return path


def backend_of(name: str) -> str:
    return "auto" if name == KERF else name


class Contestant:
    """A process with one setting. It is stopped between its turns, so that it takes no core."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.process: subprocess.Popen[str] | None = None
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115

    def open(self, case: Case) -> Figures:
        raise NotImplementedError

    def time(self, seconds: float) -> Figures:
        return self.ask({"seconds": seconds})

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

    def start(self, *command: object, **variables: str) -> None:
        pipe, words, env = subprocess.PIPE, list(map(str, command)), os.environ | variables
        self.process = subprocess.Popen(
            words, stdin=pipe, stdout=pipe, stderr=self.log, text=True, env=env
        )

    def ask(self, request: object | None) -> Figures:
        assert self.process and self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        if request:
            print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        self.process.send_signal(signal.SIGSTOP)
        if not answer:
            self.close()
            self.log.seek(0)
            raise Failure(f"{self.setting} ended:\n{self.log.read()[-1500:].strip()}")
        return dict(json.loads(answer))


class Kerf(Contestant):
    def open(self, case: Case) -> Figures:
        self.close()
        files = model_folder() / case.file("keras"), batch_file(case)
        options = backend_of(self.setting.name), self.setting.threads
        call = "train" if case.train else "predict"
        self.start(ROOT / "bazel-bin/bench/timed_calls", *files, *options, call)
        return self.ask(None)


class Peer(Contestant):
    """One process serves many cases, since importing a framework takes longer than most do."""

    def __init__(self, setting: Setting, variables: Mapping[str, str], code: Path) -> None:
        super().__init__(setting)
        self.variables, self.code = variables, code

    def open(self, case: Case) -> Figures:
        if not self.process:
            name, mode, threads = self.setting
            script = [*python_of(PEERS[name].environment), HERE / "peers.py"]
            self.start(*script, name, mode, threads, model_folder(), self.code, **self.variables)
        return self.ask({"open": asdict(case)})
