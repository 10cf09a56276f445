"""Calls a streaming library of one float input and one float output."""

import ctypes
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np


class Stream:
    def __init__(self, library: Path) -> None:
        prefix = library.stem.removeprefix("lib")
        header = library.with_name(f"{prefix}.h").read_text()

        def room(macro: str, dtype: str) -> np.ndarray:
            return np.zeros(int(re.findall(rf"#define \w+_{macro} (\d+)", header)[0]), dtype)

        loaded = ctypes.CDLL(str(library.resolve()))
        self._arrays = room("WORKSPACE_BYTES", "uint8"), room("STATE_BYTES", "uint8")
        self._workspace, self._state = (ctypes.c_void_p(a.ctypes.data) for a in self._arrays)
        self._output = room(r"OUT_\w+_ELEMENTS", "float32")
        self._rank = int(re.findall(r"_shape\[(\d)\];", header)[0])
        self._report = (ctypes.c_int64 * (1 + self._rank))()
        self._run, self._reset = loaded[f"{prefix}_run_sized"], loaded[f"{prefix}_reset"]
        size = ctypes.c_size_t(self._arrays[0].size)
        self._check(loaded[f"{prefix}_init"](self._workspace, size, None))
        self.reset()

    @staticmethod
    def _check(status: int) -> None:
        if status != 0:
            raise RuntimeError(f"The library gave the status {status}.")

    def reset(self) -> None:
        self._check(self._reset(self._workspace, self._state))

    def bind(self, chunk: np.ndarray) -> Callable[[], int]:
        """A call that takes `chunk`, of shape (1, steps, ...), and gives its status."""
        inputs, outputs = (
            ctypes.byref(a.ctypes.data_as(ctypes.c_void_p)) for a in (chunk, self._output)
        )
        sizes = ctypes.byref(ctypes.c_int64(chunk.shape[1]))
        return partial(
            self._run,
            self._workspace,
            self._state,
            ctypes.c_int64(1),
            sizes,
            inputs,
            outputs,
            self._report,
        )

    def __call__(self, chunk: np.ndarray) -> np.ndarray:
        self._check(self.bind(np.ascontiguousarray(chunk, "float32"))())
        shape = self._report[1:]
        return self._output[: np.prod(shape)].reshape(shape).copy()
