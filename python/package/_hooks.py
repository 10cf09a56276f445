"""Callbacks, whether Kerf's or Keras's, in the form that the C++ side calls."""

import dataclasses
from collections.abc import Callable, Iterable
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


def _adapted(
    name: str, callback: Any, model: Any, params: dict[str, Any]
) -> Callable[..., Any] | None:
    method = _own_method(callback, name)

    def begin(steps: int | None) -> None:
        params.setdefault("steps", steps)
        _settle_mode(callback, model)
        if method:
            method({})

    def end_epoch(epoch: int, logs: dict[str, Any]) -> dict[str, float]:
        method(epoch, logs)
        numbers = {key: value for key, value in logs.items() if hasattr(value, "__float__")}
        return {key: float(value) for key, value in numbers.items() if np.ndim(value) == 0}

    if name in ("on_train_begin", "on_test_begin", "on_predict_begin"):
        return begin
    if method is None or name in ("on_train_end", "on_test_end"):
        return method  # type: ignore[no-any-return]
    if name == "on_epoch_end":
        return end_epoch
    if name in ("on_train_batch_end", "on_test_batch_end"):
        return lambda batch: method(batch, model.get_metrics_result())
    return lambda *number: method(*number, {})


def _hooks(callback: Any, model: Any, params: dict[str, Any]) -> Hooks:
    if not hasattr(callback, "set_model"):
        raise TypeError(f"{callback!r} is not a callback. Derive it from kerf.callbacks.Callback.")
    callback.set_model(model)
    callback.set_params(params)
    return {name: hook for name in _NAMES if (hook := _adapted(name, callback, model, params))}


def describe(
    callbacks: Iterable[Any] | None, model: Any, params: dict[str, Any]
) -> list[Hooks | _core.Callback]:
    return [
        callback._native if isinstance(callback, own._BuiltIn) else _hooks(callback, model, params)
        for callback in map(_stand_in, callbacks or ())
    ]
