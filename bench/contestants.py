"""Kerf and its peers, as processes that time a case when they are asked to."""

import functools
import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from workloads import Case

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
Figures = dict[str, float]


class Failure(Exception):
    """Why a case has no result."""


@dataclass(frozen=True)
class PeerKind:
    title: str
    environment: str
    reads: str = ""  # The ending of its model file. A peer that reads one does not train.


PEERS = {
    "onnxruntime": PeerKind("ONNX Runtime", "runtimes", "onnx"),
    "openvino": PeerKind("OpenVINO", "runtimes", "onnx"),
    "litert": PeerKind("LiteRT", "runtimes", "tflite"),
    "jax": PeerKind("JAX", "peers"),
    "tensorflow": PeerKind("TensorFlow", "tensorflow"),
    "torch": PeerKind("PyTorch", "peers"),
    "inductor": PeerKind("Inductor", "peers"),
}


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
    return ending in ("keras", "onnx") or (ending == "losses" and case.workload.tokens)


def write_missing(cases: Iterable[Case], ending: str) -> None:
    makers = {case.file(ending): is_made_on_jax(case, ending) for case in cases}
    for environment, backend in ("peers", "jax"), ("tensorflow", "tensorflow"):
        names = (name for name, on_jax in makers.items() if on_jax == (backend == "jax"))
        if missing := sorted(name for name in names if not (model_folder() / name).exists()):
            print(f"Writing {', '.join(missing)} in {model_folder()}", file=sys.stderr)
            script = [*python_of(environment), HERE / "files.py"]
            output_of(*script, model_folder(), *missing, KERAS_BACKEND=backend)


class Kerf:
    def __init__(self, binary: Path, flags: Sequence[str]) -> None:
        self.binary, self.flags = binary, flags
        self.arguments: list[object] = []

    def open(self, case: Case) -> Figures:
        data = model_folder() / case.file("npz")
        x, y = case.data()
        np.savez(data, x0=x, y0=y)
        self.arguments = [model_folder() / case.file("keras"), "--input", data, *self.flags]
        self.arguments += ["--threads", case.threads, *["--train"] * case.train]
        return {}

    def time(self, seconds: float) -> Figures:
        command = [self.binary, "bench", *self.arguments, "--seconds", seconds, "--json"]
        return dict(json.loads(output_of(*command)))


class Peer:
    """One process serves many cases, since importing a framework takes longer than most do."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.process: subprocess.Popen[str] | None = None
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115

    def open(self, case: Case) -> Figures:
        return self.ask({"open": asdict(case)})

    def time(self, seconds: float) -> Figures:
        return self.ask({"seconds": seconds})

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

    def ask(self, request: object) -> Figures:
        if not self.process:
            python = python_of(PEERS[self.name].environment)
            command = [*python, str(HERE / "peers.py"), self.name, str(model_folder())]
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=self.log, text=True
            )
        assert self.process.stdin and self.process.stdout
        # Between its turns it is stopped, so that no spinning thread takes a core from the next.
        self.process.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        self.process.send_signal(signal.SIGSTOP)
        if not answer:
            self.close()
            self.log.seek(0)
            raise Failure(f"{self.name} ended:\n{self.log.read()[-1500:].strip()}")
        return dict(json.loads(answer))
