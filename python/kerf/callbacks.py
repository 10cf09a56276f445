"""Keras's callbacks, for where Keras is not installed. `fit` takes Keras's own as well."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal

from . import _core
from ._options import Path, as_json

__all__ = [
    "BackupAndRestore",
    "CSVLogger",
    "Callback",
    "EarlyStopping",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "ReduceLROnPlateau",
    "SwapEMAWeights",
    "TensorBoard",
    "TerminateOnNaN",
]

_Logs = dict[str, Any]
_Mode = Literal["auto", "min", "max"]


def _say(line: str) -> None:
    with suppress(OSError):  # A run goes on when nobody reads its progress any more.
        print(line, file=sys.stderr)


class Callback:
    """Override any of the hooks. In them, `self.model` and `self.params` are set."""

    model: Any
    params: dict[str, Any]

    def set_model(self, model: Any) -> None:
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params

    def on_train_begin(self, logs: _Logs) -> None: ...
    def on_train_end(self, logs: _Logs) -> None: ...
    def on_epoch_begin(self, epoch: int, logs: _Logs) -> None: ...
    def on_epoch_end(self, epoch: int, logs: _Logs) -> None: ...
    def on_train_batch_begin(self, batch: int, logs: _Logs) -> None: ...
    def on_train_batch_end(self, batch: int, logs: _Logs) -> None: ...
    def on_test_begin(self, logs: _Logs) -> None: ...
    def on_test_end(self, logs: _Logs) -> None: ...
    def on_test_batch_begin(self, batch: int, logs: _Logs) -> None: ...
    def on_test_batch_end(self, batch: int, logs: _Logs) -> None: ...
    def on_predict_begin(self, logs: _Logs) -> None: ...
    def on_predict_end(self, logs: _Logs) -> None: ...
    def on_predict_batch_begin(self, batch: int, logs: _Logs) -> None: ...
    def on_predict_batch_end(self, batch: int, logs: _Logs) -> None: ...


@dataclass(eq=False)
class LearningRateScheduler(Callback):
    """Sets the rate at the start of each epoch, to schedule(epoch, the rate until then)."""

    schedule: Callable[[int, float], float]
    verbose: int = 0

    def on_epoch_begin(self, epoch: int, logs: _Logs) -> None:
        optimizer = self.model.optimizer
        optimizer.learning_rate = self.schedule(epoch, optimizer.learning_rate)
        if self.verbose:
            _say(f"Epoch {epoch + 1}: the learning rate is {optimizer.learning_rate:.6g}.")

    def on_epoch_end(self, epoch: int, logs: _Logs) -> None:
        logs["learning_rate"] = float(self.model.optimizer.learning_rate)


@dataclass(eq=False)
class SwapEMAWeights(Callback):
    """Evaluates with the averages of `use_ema`. With `swap_on_epoch`, later callbacks see them."""

    swap_on_epoch: bool = False

    def __post_init__(self) -> None:
        self._holds_averages = False

    def _hold_averages(self, holds: bool) -> None:
        if holds != self._holds_averages:
            self.model._core.exchange_averages(True)
            self._holds_averages = holds

    def on_test_begin(self, logs: _Logs) -> None:
        self._hold_averages(True)

    def on_test_end(self, logs: _Logs) -> None:
        self._hold_averages(False)

    on_predict_begin, on_predict_end = on_test_begin, on_test_end

    def on_epoch_begin(self, epoch: int, logs: _Logs) -> None:
        self._hold_averages(False)

    def on_epoch_end(self, epoch: int, logs: _Logs) -> None:
        self._hold_averages(self.swap_on_epoch)
        if self.swap_on_epoch and epoch == self.params["epochs"] - 1:
            self.model._core.exchange_averages(False)  # fit ends by taking the averages.


class _BuiltIn:
    """A callback that runs in C++, where it keeps its state from one `fit` to the next."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__:
            raise TypeError(f"{cls.__base__} runs in C++. Derive from Callback, or from Keras's.")

    @cached_property
    def _native(self) -> _core.Callback:
        options = dict(vars(self))
        for key in {"save_freq", "update_freq"} & options.keys():
            options[key] = {"epoch": None, "batch": 1}.get(options[key], options[key])
        if "verbose" in options:
            options["verbose"] = bool(options["verbose"])
        return _core.callback(type(self).__name__, as_json(**options))


@dataclass(eq=False, frozen=True)
class EarlyStopping(_BuiltIn):
    monitor: str = "val_loss"
    min_delta: float = 0
    patience: int = 0
    verbose: int = 0
    mode: _Mode = "auto"
    baseline: float | None = None
    restore_best_weights: bool = False
    start_from_epoch: int = 0


@dataclass(eq=False, frozen=True)
class ModelCheckpoint(_BuiltIn):
    filepath: Path
    monitor: str = "val_loss"
    verbose: int = 0
    save_best_only: bool = False
    save_weights_only: bool = False
    mode: _Mode = "auto"
    save_freq: int | Literal["epoch"] = "epoch"
    initial_value_threshold: float | None = None


@dataclass(eq=False, frozen=True)
class ReduceLROnPlateau(_BuiltIn):
    monitor: str = "val_loss"
    factor: float = 0.1
    patience: int = 10
    verbose: int = 0
    mode: _Mode = "auto"
    min_delta: float = 1e-4
    cooldown: int = 0
    min_lr: float = 0


@dataclass(eq=False, frozen=True)
class BackupAndRestore(_BuiltIn):
    backup_dir: Path
    save_freq: int | Literal["epoch"] = "epoch"
    _: KW_ONLY  # Keras has another option in this place.
    delete_checkpoint: bool = True


@dataclass(eq=False, frozen=True)
class TensorBoard(_BuiltIn):
    log_dir: Path = "logs"
    _: KW_ONLY  # Keras has another option in this place.
    write_graph: bool = True
    update_freq: int | Literal["epoch", "batch"] = "epoch"


@dataclass(eq=False, frozen=True)
class CSVLogger(_BuiltIn):
    filename: Path
    separator: str = ","
    append: bool = False


@dataclass(eq=False, frozen=True)
class TerminateOnNaN(_BuiltIn):
    raise_error: bool = False
