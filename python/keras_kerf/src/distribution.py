"""Data parallelism under mpirun: each rank gives its own batches, and gradients are averaged."""

import functools
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from keras.src import tree
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.optimizers.loss_scale_optimizer import LossScaleOptimizer
from kerf import _core

from . import dtypes
from .operands import Operand, as_float, cast
from .ops import numpy as knp
from .tensor import Tensor
from .variable import Variable


class _Step(threading.local):
    averages = False


_step = _Step()


@contextmanager
def averaging(is_on: bool = True) -> Iterator[None]:
    outer, _step.averages = _step.averages, is_on
    try:
        yield
    finally:
        _step.averages = outer


def _on_mean_gradients(apply: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(apply)
    def apply_mean(optimizer: Any, grads: Any, *arguments: Any, **keywords: Any) -> Any:
        if _step.averages:
            grads = [None if gradient is None else mean(gradient) for gradient in grads]
        with averaging(False):  # One optimizer may call another.
            return apply(optimizer, grads, *arguments, **keywords)

    return apply_mean


@functools.cache
def _replica() -> tuple[int, int]:
    rank, count = _core.distribute()
    if count > 1:  # Keras gives a backend no other place between a user's step and its update.
        for optimizer in (BaseOptimizer, LossScaleOptimizer):
            optimizer.apply = _on_mean_gradients(optimizer.apply)
    return rank, count


def is_alone() -> bool:
    return _replica()[1] == 1


def is_first_rank() -> bool:
    return _replica()[0] == 0


def _total(x: Operand) -> Tensor:
    return Tensor(_core.all_reduce(as_float(x).handle))


def mean(x: Operand) -> Tensor:
    return _total(x) / _replica()[1]


def _floats(variables: Iterable[Variable]) -> list[Variable]:
    return [] if is_alone() else [v for v in variables if dtypes.is_float(v.dtype)]


def copy_from_first_rank(variables: Iterable[Variable]) -> None:
    for variable in _floats(variables):
        variable.assign(_total(variable if is_first_rank() else knp.zeros_like(variable)))


def average(variables: Iterable[Variable]) -> None:
    for variable in _floats(variables):
        variable.assign(mean(variable))


def merge_metrics(variables: Iterable[Variable]) -> None:
    """A metric such as precision is no mean of the ranks' values, so their counts are added up."""
    for variable in [] if is_alone() else variables:
        if variable.aggregation == "sum":
            variable.assign(_total(variable))
        elif variable.aggregation == "mean":
            variable.assign(mean(variable))


def mean_logs(logs: dict[str, Any]) -> dict[str, Any]:
    if is_alone():
        return logs
    return dict(tree.map_structure(lambda x: mean(cast(x, "float32")).numpy(), logs))


def while_all_have_batches(steps: Iterable[Any]) -> Iterable[Any]:
    """A rank that went on by itself would wait for the others for ever."""

    def agreed() -> Iterator[Any]:
        for step in steps:
            if int(_total(1)) < _replica()[1]:
                warnings.warn("The epoch ends early: another rank has no more data.", stacklevel=1)
                return
            yield step
        int(_total(0))

    return steps if is_alone() else agreed()
