"""A Python function of nested tensors, as compiled programs."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import optree
from kerf import _core, _runtime

from . import changes, dtypes
from .operands import Handles, as_array, cast, flatten, tensors_of
from .size import is_free
from .tensor import Tensor
from .tracing import temporaries
from .variable import Variable


def as_input(x: Tensor) -> Tensor:
    """Keras computes in floatx unless it is asked not to, though NumPy's default is float64."""
    is_wider = x.dtype_name == "float64" and dtypes.name_of(None) != "float64"
    return cast(x, "float32") if is_wider else x


class _Layout:
    """How a program's flat results are put together again."""

    def __init__(self, result: Any) -> None:
        leaves, self._structure = flatten(result)
        leaves = [x.value if isinstance(x, Variable) else x for x in leaves]
        self.handles = [x.handle for x in leaves if isinstance(x, Tensor)]
        self._types = [x.dtype for x in leaves if isinstance(x, Tensor)]
        self._fixed: list[tuple[int, Any]] = [
            (i, int(x) if is_free(x) else x)
            for i, x in enumerate(leaves)
            if not isinstance(x, Tensor)
        ]

    def fill(self, arrays: list[np.ndarray]) -> Any:
        leaves = [x.astype(dtype, copy=False) for x, dtype in zip(arrays, self._types)]
        for position, x in self._fixed:
            leaves.insert(position, x)
        return self._structure.unflatten(leaves)


class Compiled:
    """It takes arrays or tensors, and gives arrays. Variables are read and assigned in place."""

    def __init__(self, function: Callable[..., Any], census: Callable[[], object]) -> None:
        """The function is traced again once `census` gives something else."""
        self._function = function
        self._current_census = census
        self._programs: dict[optree.PyTreeSpec, _core.Programs] = {}
        self._layouts: dict[int, _Layout] = {}  # A program gives the number of its own last.
        self._numbers = itertools.count()
        self._census: object = None
        self._checked_at = -1

    def _take_census(self) -> bool:
        """Returns whether it differs from the last."""
        before, self._checked_at = self._census, changes.latest
        self._census = self._current_census()
        return self._census != before

    def __call__(self, *arguments: Any) -> Any:
        if _core.is_tracing():
            return self._function(*arguments)
        if self._checked_at != changes.latest and self._take_census():
            self._programs.clear()
        leaves, structure = flatten(arguments)
        inputs = [x if type(x) in (np.ndarray, Tensor) else as_array(x) for x in leaves]

        def trace(handles: Handles) -> Handles:
            with temporaries():
                given = structure.unflatten(map(as_input, tensors_of(handles)))
                layout = _Layout(self._function(*given))
                self._layouts[number := next(self._numbers)] = layout
                mark = cast(number, "int32").handle
            self._take_census()  # Layers, metrics and optimizers are built on their first call.
            handles, layout.handles = layout.handles, []
            return [*handles, mark]

        if (programs := self._programs.get(structure)) is None:
            programs = self._programs[structure] = _core.Programs(_runtime.current)
        arrays = programs.call(trace, [x.handle if type(x) is Tensor else x for x in inputs])
        return self._layouts[arrays.pop().item()].fill(arrays)
