"""A model's steps, and the compiled functions that run them."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight
from keras.src.trainers.trainer import BaseTrainer, model_supports_jit
from kerf import _core

from . import distribution
from .compiled import Compiled
from .operands import convert_to_tensor, flatten, handle_of, tensors_of
from .size import example_of
from .tensor import Tensor
from .tracing import in_trace
from .variable import Variable

Logs = dict[str, Any]


class Notes:
    """What the backend keeps of a model. Keras would track and save a list or a dict."""

    # The last batch, by whose shapes and types a subclassed model is exported.
    batch: tuple[Any, Any] = None, None
    validation: Any = None  # The batches that `fit` evaluates on.
    reset_metrics: Callable[[], None] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Notes, ()


def _on_tensors(step: Callable[..., Any]) -> Callable[..., Any]:
    def eager(*arguments: Any) -> Any:
        leaves, structure = flatten(arguments)
        is_text = [
            getattr(getattr(x, "dtype", None), "kind", "") in ("O", "S", "U") for x in leaves
        ]
        return step(
            *structure.unflatten(
                x if stays else convert_to_tensor(x) for x, stays in zip(leaves, is_text)
            )
        )

    return eager


def _or_else(compiled: Callable[..., Any], eager: Callable[..., Any]) -> Callable[..., Any]:
    is_traceable = True

    def run(*arguments: Any) -> Any:
        nonlocal is_traceable
        if is_traceable:
            with contextlib.suppress(Exception):  # A step that fails changes no variable.
                return compiled(*arguments)
        result = eager(*arguments)
        is_traceable = False
        return result

    return run


class Steps(BaseTrainer):
    def __init__(self) -> None:
        super().__init__()
        self.train_function: Any = None
        self.test_function: Any = None
        self.predict_function: Any = None
        self._kerf = Notes()

    def __init_subclass__(cls, **keywords: Any) -> None:
        """KerasHub compiles `generate` for the backends that it knows, and leaves ours eager."""
        super().__init_subclass__(**keywords)
        if (make := vars(cls).get("make_generate_function")) is None:
            return

        @functools.wraps(make)
        def make_generate_function(self: Steps) -> Any:
            if make(self) == self.generate_step:
                self.generate_function = self._compile_generation()
            return self.generate_function

        cls.make_generate_function = make_generate_function

    def _compile_generation(self) -> Callable[..., Any]:
        @functools.cache
        def for_stops(stops: tuple[int, ...] | None) -> Callable[..., Any]:
            return self._compiled(lambda inputs: self.generate_step(inputs, stops))

        def generate(inputs: Any, stop_token_ids: Any = None) -> Any:
            return for_stops(None if stop_token_ids is None else tuple(stop_token_ids))(inputs)

        return generate

    def _compiled(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """`jit_compile=False` asks for a graph without XLA, which is what Kerf compiles anyway."""
        if self.run_eagerly:
            return _on_tensors(step)
        compiled = Compiled(step, self._census)
        # Most layers that XLA cannot take, such as the augmentations, are fine to trace.
        return compiled if model_supports_jit(self) else _or_else(compiled, _on_tensors(step))

    def _census(self) -> object:
        """All that a trace fixes, and that Keras lets a user change without compiling again."""
        variables = [(v.made_at, v.trainable) for v in self.variables]
        return variables, [layer._tensors_set_at for layer in self._flatten_layers()]

    def _call(self, x: Any, training: bool) -> Any:
        return self(x, training=training) if self._call_has_training_arg else self(x)

    def _track_loss(self, data: Any, training: bool) -> tuple[Tensor, Any]:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        y_pred = self._call(x, training)
        loss = self._compute_loss(x, y, y_pred, sample_weight, training)
        self._loss_tracker.update_state(loss, sample_weight=flatten(x)[0][0].shape[0])
        return loss, y_pred

    def train_step(self, data: Any) -> Logs:
        def forward_and_backward() -> tuple[Any, list[Variable], list[Tensor]]:
            loss, y_pred = self._track_loss(data, training=True)
            weights = self.trainable_weights
            if not weights:
                warnings.warn("The model does not have any trainable weights.", stacklevel=1)
                return y_pred, [], []
            scaled = handle_of(self.optimizer.scale_loss(loss))
            return y_pred, weights, tensors_of(_core.grad(scaled, [w.handle for w in weights]))

        y_pred, weights, gradients = in_trace(forward_and_backward)
        if weights:
            self.optimizer.apply(gradients, weights)
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        return dict(self.compute_metrics(x, y, y_pred, sample_weight=sample_weight))

    def test_step(self, data: Any) -> Logs:
        _, y_pred = self._track_loss(data, training=False)
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        return dict(self.compute_metrics(x, y, y_pred, sample_weight=sample_weight))

    def predict_step(self, data: Any) -> Any:
        return self._call(unpack_x_y_sample_weight(data)[0], training=False)

    def _over_batches(self, step: Callable[[Any], Any]) -> Callable[[list[Any]], list[Any]]:
        def noting_shapes(data: Any) -> Any:
            self._note_batch(data)
            return step(data)

        compiled = self._compiled(noting_shapes)
        return lambda batches: [compiled(data) for data in batches]

    def _note_batch(self, data: Any) -> None:
        leaves, structure = flatten(unpack_x_y_sample_weight(data)[:2])
        x, y = structure.unflatten(
            np.broadcast_to(np.zeros((), a.dtype), [*map(example_of, a.shape)]) for a in leaves
        )
        if y is not None or self._kerf.batch[1] is None:
            self._kerf.batch = x, y

    def make_train_function(self, force: bool = False) -> None:
        def step(data: Any) -> Logs:
            with distribution.averaging(not distribution.is_alone()):
                return self.train_step(data)

        if self.train_function is None or force:
            run = self._over_batches(step)
            self.train_function = lambda batches: run(batches)[-1]
            self._kerf.reset_metrics = None

    def make_test_function(self, force: bool = False) -> None:
        if self.test_function is None or force:
            run = self._over_batches(self.test_step)
            self.test_function = lambda batches: run(batches)[-1]
            self._kerf.reset_metrics = None

    def make_predict_function(self, force: bool = False) -> None:
        if self.predict_function is None or force:
            run = self._over_batches(self.predict_step)
            self.predict_function = lambda batches: joined(run(batches))

    def _reset_metrics_quickly(self) -> None:
        """For when it is done at every step."""
        if self._kerf.reset_metrics is None:
            self._kerf.reset_metrics = Compiled(
                self.reset_metrics, lambda: [v.made_at for v in self.metrics_variables]
            )
        self._kerf.reset_metrics()


def joined(outputs: list[Any]) -> Any:
    """Several batches of outputs, as one of arrays."""
    if len(outputs) > 1:
        return tree.map_structure(
            lambda *xs: None if xs[0] is None else np.concatenate(xs), *outputs
        )
    leaves, structure = flatten(outputs[0])
    return structure.unflatten([x if type(x) is np.ndarray else np.array(x) for x in leaves])
