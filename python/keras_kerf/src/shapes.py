"""Finds what a function would give, for a layer that does not say."""

from collections.abc import Callable
from typing import Any

from keras.src import tree
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.backend.common.stateless_scope import StatelessScope
from keras.src.backend.common.symbolic_scope import SymbolicScope
from kerf import _core

from .tensor import Tensor
from .tracing import rehearse
from .variable import Variable

# A size that is None is tried as each of a pair, and those of the results that differ are None.
# The first pair survives strides and patches. The second is for a short table of positions.
_TRIAL_SIZES = (96, 160)
_SMALL_TRIAL_SIZES = (2, 3)


def compute_output_spec(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    def call_with(free_size: int) -> Any:
        def stand_in(x: Any) -> Any:
            if not isinstance(x, KerasTensor):
                return x
            shape = [free_size if size is None else size for size in x.shape]
            return Tensor(_core.unknown(shape, x.dtype))

        def call() -> Any:
            positional, named = tree.map_structure(stand_in, (arguments, keywords))
            return function(*positional, **named)

        with StatelessScope(), SymbolicScope():
            return rehearse(call)

    specs = [x for x in tree.flatten((arguments, keywords)) if isinstance(x, KerasTensor)]
    if not any(None in x.shape for x in specs):
        return tree.map_structure(_spec_of, call_with(0))
    try:
        trials = [call_with(size) for size in _TRIAL_SIZES]
    except ValueError:
        trials = [call_with(size) for size in _SMALL_TRIAL_SIZES]
    return tree.map_structure(_spec_of, *trials)


def _spec_of(*trials: Any) -> Any:
    if isinstance(trials[0], int | float):
        return KerasTensor((), type(trials[0]))
    if not isinstance(trials[0], Tensor | Variable):
        return trials[0]
    shapes = zip(*(x.shape for x in trials), strict=True)
    return KerasTensor([None if len(set(s)) > 1 else s[0] for s in shapes], trials[0].dtype)
