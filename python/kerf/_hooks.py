"""Callbacks, whether Kerf's or Keras's, in the form that the C++ side calls."""

import dataclasses
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from . import _core
from . import callbacks as own
from ._core import Error
from ._options import keras_of

Hooks = dict[str, Callable[..., Any]]

_NAMES = [name for name in vars(own.Callback) if name.startswith("on_")]
# These reach into Keras's backend, so Kerf's stand in for them, with the options that Kerf lacks.
_STAND_INS: dict[str, tuple[Any, list[str]]] = {
    "BackupAndRestore": (own.BackupAndRestore, ["double_checkpoint"]),
    "SwapEMAWeights": (own.SwapEMAWeights, []),
    "TensorBoard": (
        own.TensorBoard,
        [
            "histogram_freq",
            "write_images",
            "write_steps_per_second",
            "embeddings_freq",
            "_should_trace",
        ],
    ),
}


def _stand_in(callback: Any) -> Any:
    name = type(callback).__name__
    if name not in _STAND_INS or not type(callback).__module__.startswith("keras."):
        return callback
    kind, lacking = _STAND_INS[name]
    for option in lacking:
        if getattr(callback, option, None):
            public = option.replace("_should_trace", "profile_batch")
            raise Error(f"Kerf does not implement {name}'s option {public}. Leave it out.")
    return kind(**{field.name: getattr(callback, field.name) for field in dataclasses.fields(kind)})


def _settle_mode(callback: Any, model: Any) -> None:
    """Keras would ask the model's metric objects which way is better, but Kerf's are in C++."""
    if keras_of(callback) and getattr(callback, "mode", None) == "auto":
        key = getattr(callback, "monitor", "").removeprefix("val_")
        is_higher = False if key.endswith("loss") else model._core.higher_is_better(key)
        if is_higher is not None:
            callback.mode = "max" if is_higher else "min"


def _own_method(callback: Any, name: str) -> Any:
    """None where it would do nothing. Keras's older name for on_train_batch_end lacks "train"."""
    method = getattr(callback, name, None)
    is_default = getattr(method, "__func__", None) is getattr(own.Callback, name, False)
    if method is not None and not is_default and not getattr(method, "_is_default", False):
        return method
    return _own_method(callback, name.replace("train_", "")) if "train_batch" in name else None


def _is_keras(callback: Any, *classes: str) -> bool:
    names = {kind.__name__ for kind in type(callback).__mro__}
    return keras_of(callback) is not None and not names.isdisjoint(classes)


def _sparing_the_checkpoint(method: Callable[..., Any], model: Any) -> Callable[..., None]:
    """`save` refuses a model that has diverged, but a later callback may restore the best one."""

    def call(*arguments: Any) -> None:
        try:
            method(*arguments)
        except Error as error:
            if all(np.isfinite(weight).all() for weight in model.get_weights()):
                raise
            own._say(str(error))

    return call


def _state_hooks(callback: Any) -> Hooks:
    """So that a resumed run knows its best epoch, and replaces no checkpoint by a worse one."""
    counters = "wait", "cooldown_counter", "best_epoch"

    def get_state() -> list[np.ndarray]:
        best = np.nan if callback.best is None else float(callback.best)
        numbers = np.array([best, *(getattr(callback, name, 0) for name in counters)], "float64")
        return [numbers, *(getattr(callback, "best_weights", None) or ())]

    def set_state(state: list[np.ndarray]) -> None:
        (best, *counts), *weights = state
        callback.best = None if np.isnan(best) else float(best)
        for name, count in zip(counters, counts):
            if hasattr(callback, name):
                setattr(callback, name, int(count))
        if weights:
            callback.best_weights = weights

    name = type(callback).__name__
    return {"get_state": get_state, "set_state": set_state, "class_name": lambda: f"keras.{name}"}


class _Call:
    """What the Python callbacks of one call of fit, evaluate or predict share."""

    def __init__(self, model: Any, params: dict[str, Any]) -> None:
        self.model, self.params = model, params
        self._begun: set[int] = set()
        self._epoch: int | None = None
        self._other_logs: dict[str, Any] = {}  # Those of this epoch that are not one number.

    def hooks(self, callback: Any) -> Hooks:
        if not hasattr(callback, "set_model"):
            raise TypeError(
                f"{callback!r} is not a callback. Derive it from kerf.callbacks.Callback."
            )
        saves = _is_keras(callback, "ModelCheckpoint")
        if saves and not str(callback.filepath).endswith((".keras", ".weights.h5")):
            raise Error(f'Kerf cannot write the checkpoint "{callback.filepath}". Use ".keras".')
        callback.set_model(self.model)
        hooks: Hooks = {}
        for name in _NAMES:
            method = _own_method(callback, name)
            if saves and method:
                method = _sparing_the_checkpoint(method, self.model)
            if name in ("on_train_begin", "on_test_begin", "on_predict_begin"):
                hooks[name] = partial(self._begin, callback, method)
            elif method:
                hooks[name] = self._adapted(name, method)
        if _is_keras(callback, "ModelCheckpoint", "EarlyStopping", "ReduceLROnPlateau"):
            hooks |= _state_hooks(callback)
        return hooks

    def _adapted(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        if name in ("on_train_end", "on_test_end"):
            return method
        if name == "on_epoch_end":
            return partial(self._end_epoch, method)
        if name in ("on_train_batch_end", "on_test_batch_end"):
            return lambda batch: method(batch, self.model.get_metrics_result())
        return lambda *number: method(*number, {})

    def _begin(self, callback: Any, method: Callable[..., Any] | None, steps: int | None) -> None:
        # Only now is the number of steps known. Validation begins again and again, inside fit.
        self.params.setdefault("steps", steps)
        if id(callback) not in self._begun:
            self._begun.add(id(callback))
            callback.set_params(self.params)
        _settle_mode(callback, self.model)
        if method:
            method({})

    def _end_epoch(
        self, method: Callable[..., Any], epoch: int, logs: dict[str, Any]
    ) -> dict[str, float]:
        if epoch == self._epoch:
            logs |= self._other_logs
        method(epoch, logs)
        numbers = {
            key: float(value)
            for key, value in logs.items()
            if hasattr(value, "__float__") and np.ndim(value) == 0
        }
        self._epoch = epoch
        self._other_logs = {key: value for key, value in logs.items() if key not in numbers}
        return numbers


def describe(
    callbacks: Iterable[Any] | None, model: Any, params: dict[str, Any]
) -> list[Hooks | _core.Callback]:
    call = _Call(model, params)
    return [
        callback._native if isinstance(callback, own._BuiltIn) else call.hooks(callback)
        for callback in map(_stand_in, callbacks or ())
    ]
