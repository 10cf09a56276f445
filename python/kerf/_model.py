"""A model with Keras's methods."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from . import _core, _hooks, _programs
from ._core import Error
from ._data import Batch, as_batch, as_source, count_batches
from ._options import Path, Shape, as_json, sizes
from ._programs import Profile
from ._sparse import SparseBatches, holds_sparse
from ._states import give_states
from ._tables import file_options, named_inputs
from .callbacks import Callback

Verbosity = int | Literal["auto"]
_BATCH_SIZE = 32


@dataclass
class History:
    """What `fit` returns: each key of the logs with its values, and the epochs that ran."""

    history: dict[str, list[Any]]
    epoch: list[int]
    params: dict[str, Any]


@dataclass(eq=False)
class _Recorder(Callback):
    history: History

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        self.history.epoch.append(epoch)
        for key, value in logs.items():
            self.history.history.setdefault(key, []).append(value)


class LearningRate(float):
    """The rate when it was asked for, with the methods of Keras's variable that callbacks use."""

    __slots__ = ("_core",)
    _core: "_core.Model"

    def assign(self, rate: float) -> None:
        self._core.set_learning_rate(float(rate))

    def assign_add(self, change: float) -> None:
        self.assign(self._core.learning_rate() + change)

    def assign_sub(self, change: float) -> None:
        self.assign_add(-change)

    def numpy(self) -> np.float32:
        return np.float32(self._core.learning_rate())

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)


class Optimizer:
    """What `Model.optimizer` gives."""

    __slots__ = ("_core",)  # So that setting what Keras's has, and this lacks, is an error.

    def __init__(self, core: _core.Model) -> None:
        self._core = core

    @property
    def learning_rate(self) -> LearningRate:
        rate = LearningRate(self._core.learning_rate())
        rate._core = self._core
        return rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._core.set_learning_rate(float(rate))

    @property
    def iterations(self) -> int:
        """The number of updates. Under gradient accumulation, several steps make one."""
        return self._core.iterations()


class Model:
    """Made by `load` and `from_keras`. Threads may share one to predict."""

    __slots__ = ("__weakref__", "_core", "history")

    def __init__(self, core: _core.Model) -> None:
        self._core = core
        self.history: History | None = None

    def __repr__(self) -> str:
        return f"<kerf.Model name={self.name}>"

    @property
    def name(self) -> str:
        return self._core.name()

    @property
    def optimizer(self) -> Optimizer | None:
        return Optimizer(self._core) if self._core.has_optimizer() else None

    @property
    def metrics_names(self) -> list[str]:
        """In the order of `evaluate`'s results. They are known once the model has seen a batch."""
        return self._core.metrics_names()

    @property
    def stop_training(self) -> bool:
        """A callback sets it to end `fit` after the current step."""
        return self._core.stop_training()

    @stop_training.setter
    def stop_training(self, stop: bool) -> None:
        self._core.set_stop_training(bool(stop))

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
    ) -> None:
        """Takes names, Keras's objects, or their configs as dicts."""
        self._core.compile(
            as_json(
                optimizer=optimizer,
                loss=loss,
                loss_weights=loss_weights,
                metrics=metrics,
                weighted_metrics=weighted_metrics,
            )
        )

    @property
    def schema(self) -> dict[str, Any]:
        """What the inputs and outputs stand for, such as "feature_names" and "class_names"."""
        return dict(json.loads(self._core.schema()))

    def read(
        self, path: Path, use: Literal["predict", "evaluate", "train"] = "predict", **options: Any
    ) -> Any:
        """A file or a folder as x, or to evaluate or train as (x, y). Training adds to `schema`."""
        uses = "predict", "evaluate", "train"
        if use not in uses:
            raise Error(f'use is "predict", "evaluate" or "train", and not {use!r}.')
        x, y, weights, notes = self._core.read(
            os.fspath(path), uses.index(use), file_options(options)
        )
        for note in notes:
            warnings.warn(note, stacklevel=2)
        x, *rest = (a[0] if isinstance(a, list) and len(a) == 1 else a for a in (x, y, weights))
        return x if use == "predict" else (x, *rest[: 2 if len(weights) else 1])

    def with_encoder(self, path: Path, **options: Any) -> "Model":
        """The same layers behind ones that encode a table's text, if it has any. See `read`."""
        core, notes = self._core.with_encoder(os.fspath(path), file_options(options))
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return self if core is None else Model(core)

    def adapt(self, x: Any) -> None:
        """Fits Normalization, Discretization, and the lookups that have no vocabulary."""
        self._core.adapt(as_source(self._core, _BATCH_SIZE, x, is_labelled=False))

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Verbosity = "auto",
        steps: int | None = None,
        callbacks: Iterable[Any] | None = None,
    ) -> Any:
        """Returns an array, or a list or dict of them as the model's outputs are. It is silent."""
        batch_size = _BATCH_SIZE if batch_size is None else batch_size
        if type(x) is np.ndarray and steps is None and callbacks is None:
            return self._core.predict_array(x, batch_size)
        hooks = _hooks.describe(callbacks, self, {"verbose": verbose, "epochs": 1})
        return self._core.predict(
            as_source(self._core, batch_size, x, is_labelled=False), batch_size, steps, hooks
        )

    def predict_on_batch(self, x: Any) -> Any:
        return self.predict(x, batch_size=2**62)

    def __call__(self, x: Any, training: bool | None = None) -> Any:
        if training:
            raise Error("Kerf does not implement training=True in a call. Use train_on_batch.")
        return self.predict_on_batch(x)

    def reset_states(self) -> None:
        """Zeroes what stateful recurrent layers remember."""
        self._core.reset_states()

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Verbosity = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Iterable[Any] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Returns the loss, or with metrics a list in the order of `metrics_names`."""
        hooks = _hooks.describe(callbacks, self, {"verbose": verbose, "epochs": 1})
        batch_size = _BATCH_SIZE if batch_size is None else batch_size
        logs = self._core.evaluate(
            as_source(self._core, batch_size, x, y, sample_weight), batch_size, steps, hooks
        )
        return self._results(logs, return_dict)

    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Verbosity = "auto",
        callbacks: Iterable[Any] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int = 1,
    ) -> History:
        """`x` is arrays, or gives batches: a generator, a PyDataset, a tf.data.Dataset."""
        batch_size = _BATCH_SIZE if batch_size is None else batch_size
        held_out_size = batch_size if validation_batch_size is None else validation_batch_size
        if holds_sparse(x, y):
            x = SparseBatches((named_inputs(self._core, x), y, sample_weight), batch_size, shuffle)
            y = sample_weight = None
            if validation_split and validation_data is None:
                validation_data = x.hold_out(validation_split, held_out_size)
        data = as_source(self._core, batch_size, x, y, sample_weight, shuffle=shuffle, trains=True)
        held_out = None
        if validation_data is not None:
            is_parts = isinstance(validation_data, tuple | list)
            parts = as_batch(validation_data) if is_parts else (validation_data,)
            held_out = as_source(self._core, held_out_size, *parts, steps=validation_steps)
            validation_steps = None if callable(held_out) else validation_steps
        options = as_json(
            batch_size=batch_size,
            epochs=epochs,
            verbose=verbose != 0,
            validation_split=validation_split,
            shuffle=bool(shuffle),
            initial_epoch=initial_epoch,
            steps_per_epoch=steps_per_epoch,
            validation_steps=validation_steps,
            validation_batch_size=validation_batch_size,
            validation_freq=validation_freq,
        )

        # It is kept up to date, so that it is there after Ctrl-C.
        history = self.history = History({}, [], {"verbose": verbose, "epochs": epochs})

        if steps := steps_per_epoch or count_batches(x):
            history.params["steps"] = steps

        hooks = _hooks.describe([*(callbacks or ()), _Recorder(history)], self, history.params)
        whole = self._core.fit(data, held_out, _class_weights(class_weight), hooks, options)
        history.history |= whole  # With the epochs from before a backup.
        history.epoch = list(range(initial_epoch, initial_epoch + len(whole.get("loss", ()))))
        return history

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Mapping[int, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        logs = self._core.step(
            (named_inputs(self._core, x), y, sample_weight), True, _class_weights(class_weight)
        )
        return self._results(logs, return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        return self._results(
            self._core.step((named_inputs(self._core, x), y, sample_weight), False, {}), return_dict
        )

    def get_metrics_result(self) -> dict[str, float]:
        return self._core.metrics_result()

    def summary(
        self,
        line_length: int | None = None,
        *,
        print_fn: Callable[[str], object] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
    ) -> None:
        for line in self._core.summary(line_length or 0, expand_nested, show_trainable):
            (print_fn or print)(line)

    def count_params(self) -> int:
        return self._core.count_params()

    def to_json(self) -> str:
        return self._core.to_json()

    def get_weights(self) -> list[np.ndarray]:
        """Copies, in Keras 3's order."""
        return self._core.values(False)

    def set_weights(self, weights: Iterable[Any]) -> None:
        self._core.set_weights(list(weights))

    def copy_weights_to(self, keras_model: Any) -> None:
        """Gives a Keras model of the same layers these weights, and all states."""
        keras_model.set_weights(self.get_weights())
        give_states(self._core, keras_model)
        theirs = getattr(keras_model, "optimizer", None)
        if theirs is None or self.optimizer is None:
            return
        state = self._core.values(True)
        if not state[0]:  # The count of steps, those that only accumulated gradients included.
            return
        if not theirs.built:
            theirs.build(keras_model.trainable_variables)
        theirs = getattr(theirs, "inner_optimizer", theirs)  # Under mixed_float16.
        shapes = [tuple(variable.shape) for variable in theirs.variables]
        if type(theirs).__name__ != self._core.optimizer_class() or shapes != [
            s.shape for s in state
        ]:
            warnings.warn("The optimizers differ, so only the weights were copied.", stacklevel=2)
            return
        for variable, value in zip(theirs.variables, state):
            variable.assign(value.astype(variable.dtype))

    def save(self, filepath: Path, overwrite: bool = True) -> None:
        """Writes a .keras file, which Keras opens, or an .onnx file."""
        self._core.save(_output(filepath, overwrite))

    def save_weights(self, filepath: Path, overwrite: bool = True) -> None:
        self._core.save_weights(_output(filepath, overwrite))

    def load_weights(
        self, filepath: Path, skip_mismatch: bool = False, *, by_name: bool = False
    ) -> None:
        self._core.load_weights(os.fspath(filepath), by_name, skip_mismatch)

    def export(
        self,
        filepath: Path,
        *,
        shapes: Sequence[Shape] = (),
        **options: Any,
    ) -> _programs.LibrarySize:
        """Writes NAME.onnx, or a library such as libNAME.so or NAME.wasm with its header or module.

        `shapes` has one for each input, such as (None, "..256") for any batch of up to 256 steps.
        The other keywords are the fields of C++'s `ExportOptions`, such as `cpus` and `train`.
        """
        return _programs.export(self, filepath, shapes=shapes, **options)

    def ir(
        self,
        x: Any = None,
        y: Any = None,
        *,
        after: str = "",
        only: str = "",
        form: _programs.Form = "ir",
    ) -> str:
        """The program for a batch like `x`, by default one sample. With `y`, a training step."""
        return _programs.ir(self, x, y, after=after, only=only, form=form)

    def profile(self, x: Any = None, y: Any = None, *, seconds: float = 1.0) -> Profile:
        """Times each kernel on a batch, as `ir` takes it. The weights stay as they are."""
        return _programs.profile(self, x, y, seconds=seconds)

    def _program(self, x: Any = None, y: Any = None, shapes: Sequence[Shape] = ()) -> _core.Program:
        return self._core.program()

    def _batch(self, x: Any, y: Any) -> Batch:
        if x is not None:
            return named_inputs(self._core, x), y, None
        specs = self._core.input_specs()
        if any(-1 in shape[1:] for shape, _ in specs):
            raise Error(f'Model "{self.name}" has inputs of any size. Give a batch x to go by.')
        ones = [np.ones([max(size, 1) for size in shape], dtype) for shape, dtype in specs]
        keys, _ = self._core.input_names()
        return dict(zip(keys, ones)) if keys else ones, y, None

    def _results(self, logs: dict[str, float], return_dict: bool) -> Any:
        if return_dict:
            return logs
        values: list[Any] = []
        for name in self.metrics_names:
            parts = (logs.get(f"{name}_{number}") for number in range(len(logs)))
            values.append(
                logs[name] if name in logs else np.array([p for p in parts if p is not None])
            )
        return values[0] if len(values) == 1 else values


def _class_weights(weights: Mapping[int, float] | None) -> dict[int, float]:
    return {int(number): float(weight) for number, weight in (weights or {}).items()}


def _output(path: Path, overwrite: bool) -> str:
    if not overwrite and os.path.exists(path):
        raise FileExistsError(f'"{path}" exists, and overwrite is False.')
    return os.fspath(path)


def load(
    filepath: Path,
    *,
    weights: Path | None = None,
    allow_fresh_weights: bool = False,
    compile: bool = True,
    plugins: Iterable[Path] = (),
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    input_shapes: Mapping[str, Shape] | None = None,
    freeze: Sequence[str] = (),
    **runtime: Any,
) -> Model:
    """Opens a .keras or .h5 file of any version of Keras, a JSON config, or an ONNX file.

    `plugins` are libraries that register C++ layers. `inputs` and `outputs` cut the model at the
    layers that they name. `freeze` has patterns of the weights or nodes of an ONNX model that are
    not to train. The other keywords are the fields of C++'s `RuntimeOptions`, such as
    `threads`, `backend` and `check_finite`.
    """
    options = as_json(
        weights=weights,
        allow_fresh_weights=allow_fresh_weights,
        compile=compile,
        plugins=list(plugins),
        inputs=inputs,
        outputs=outputs,
        input_shapes={name: sizes(shape) for name, shape in (input_shapes or {}).items()},
        freeze=[freeze] if isinstance(freeze, str) else list(freeze),
        runtime=runtime,
    )
    return Model(_core.load(os.fspath(filepath), options))
