"""Calls an exported library, as a C program would."""

import ctypes
import re
from pathlib import Path

import numpy as np


def _pointers(arrays):
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


class Library:
    def __init__(self, path):
        path = Path(path).absolute()
        self.name = path.stem.removeprefix("lib")
        self.header = path.with_name(f"{self.name}.h").read_text()
        self._code = ctypes.CDLL(path)
        self._workspace, self._state = (
            ctypes.create_string_buffer(int(re.search(rf"_{part}_BYTES (\d+)", self.header)[1]))
            for part in ("WORKSPACE", "STATE")
        )
        self._call("init", self._workspace, ctypes.c_size_t(len(self._workspace)), None)
        self._call("reset", self._workspace, self._state)

    def _call(self, function, *arguments):
        status = getattr(self._code, f"{self.name}_{function}")(*arguments)
        assert status == 0, f"{function} gave the status {status}"

    def run(self, inputs, like, function="run"):
        """`like` has an array of the shape and type of each output."""
        inputs = [np.ascontiguousarray(x) for x in inputs]
        outputs = [np.empty_like(y) for y in like]
        batch = ctypes.c_int64(len(inputs[0]))
        self._call(
            function, self._workspace, self._state, batch, *map(_pointers, (inputs, outputs))
        )
        return outputs
