"""fit, evaluate and predict: Keras's data adapters and callbacks round Kerf's compiled steps."""

import contextlib
import warnings
from collections.abc import Iterable
from typing import Any

from keras.src import callbacks as callbacks_module
from keras.src import optimizers, tree
from keras.src.backend import config
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.trainers.data_adapters import array_slicing, data_adapter_utils
from keras.src.trainers.epoch_iterator import EpochIterator
from keras.src.utils import traceback_utils
from keras.src.utils.python_utils import pythonify_logs
from kerf import Error

from . import distribution
from .shapes import compute_output_spec
from .steps import Logs, Steps, joined


class Trainer(Steps):
    def _callback_list(
        self, callbacks: Any, verbose: Any, batches: EpochIterator, **options: Any
    ) -> Any:
        if isinstance(callbacks, callbacks_module.CallbackList):
            return callbacks
        verbose = verbose if distribution.is_first_rank() else 0
        return callbacks_module.CallbackList(
            callbacks,
            add_progbar=verbose != 0,
            verbose=verbose,
            steps=batches.num_batches,
            model=self,
            **{"epochs": 1} | options,
        )

    def _batches(self, x: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Any:
        return EpochIterator(
            x, y, sample_weight, steps_per_execution=self.steps_per_execution, **options
        )

    def _build_for(self, step: str, batches: Any = None, batch: Any = None) -> None:
        """Callbacks may need the weights before the first step, and so does stateless_call."""
        if getattr(type(self), step) is getattr(Steps, step):
            self._symbolic_build(iterator=batches, data_batch=batch)
        elif not self.built:
            data = batch if batches is None else next(iter(batches))[2][0]
            with contextlib.suppress(Exception):  # A user's step need not feed `call` its batches.
                x = data_adapter_utils.unpack_x_y_sample_weight(data)[0]
                specs = tree.map_structure(lambda a: KerasTensor(a.shape, a.dtype), x)
                compute_output_spec(self._call, specs, training=False)
        else:
            return
        if batches is not None:
            batches.reset()

    def _results(self, logs: Logs, return_dict: bool) -> Any:
        plain = pythonify_logs(logs)
        return plain if return_dict else self._flatten_metrics_in_order(plain)

    def _epoch_logs(self, last_logs: Logs) -> Logs:
        distribution.merge_metrics(self.metrics_variables)
        return distribution.mean_logs(dict(self._get_metrics_result_or_logs(last_logs or {})))

    @traceback_utils.filter_traceback
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: Any = 1,
    ) -> Any:
        self._assert_compile_called("fit")
        if (most := config.max_epochs()) and most < epochs:
            warnings.warn(f"Limiting epochs to {most}", stacklevel=2)
            epochs = most
        if validation_split and validation_data is None:
            (x, y, sample_weight), validation_data = array_slicing.train_validation_split(
                (x, y, sample_weight), validation_split=validation_split
            )
        batches = self._batches(
            x,
            y,
            sample_weight,
            batch_size=batch_size,
            steps_per_epoch=steps_per_epoch,
            shuffle=shuffle,
            class_weight=class_weight,
        )
        self._build_for("train_step", batches)
        hooks = self._callback_list(callbacks, verbose, batches, add_history=True, epochs=epochs)
        self.stop_training = False
        self.make_train_function()
        hooks.on_train_begin()
        distribution.copy_from_first_rank(self.weights)
        validation = None
        if validation_data is not None:
            parts = data_adapter_utils.unpack_x_y_sample_weight(validation_data)
            validation = dict(zip(("x", "y", "sample_weight"), parts))
            validation |= {"batch_size": validation_batch_size or batch_size}
            self._kerf.validation = self._batches(**validation, steps_per_epoch=validation_steps)

        logs: Logs = {}
        for epoch in range(self._initial_epoch or initial_epoch, epochs):
            self.reset_metrics()
            hooks.on_epoch_begin(epoch)
            logs = self._train_epoch(epoch, batches, hooks)
            if validation is not None and self._should_eval(epoch, validation_freq):
                held_out = self.evaluate(  # Which a subclass may have overridden.
                    **validation,
                    steps=validation_steps,
                    callbacks=hooks,
                    return_dict=True,
                    _use_cached_eval_dataset=True,
                )
                logs |= {f"val_{k}": v for k, v in distribution.mean_logs(held_out).items()}
            hooks.on_epoch_end(epoch, logs)
            if self.stop_training:
                break

        self._kerf.validation = None
        if isinstance(self.optimizer, optimizers.Optimizer) and epochs > 0:
            self.optimizer.finalize_variable_values(self.trainable_weights)
        hooks.on_train_end(logs=logs)
        return self.history

    def _train_epoch(self, epoch: int, batches: Iterable[Any], hooks: Any) -> Logs:
        logs: Logs = {}
        for first, last, data in distribution.while_all_have_batches(batches):
            hooks.on_train_batch_begin(first)
            try:
                logs = self.train_function(data)
            except Error as error:
                error.add_note(f"This was in step {first + 1} of epoch {epoch + 1}.")
                raise
            hooks.on_train_batch_end(last, logs)
            if self.stop_training:
                break
        distribution.average(self.non_trainable_weights)  # Each rank has its own moving statistics.
        return self._epoch_logs(logs)

    @traceback_utils.filter_traceback
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        self._assert_compile_called("evaluate")
        is_in_fit = kwargs.pop("_use_cached_eval_dataset", False)
        batches = self._kerf.validation if is_in_fit else None
        if kwargs:
            raise Error(f"Arguments not recognized: {kwargs}")
        if batches is None:
            batches = self._batches(
                x, y, sample_weight, batch_size=batch_size, steps_per_epoch=steps
            )
        self._build_for("test_step", batches)
        hooks = self._callback_list(callbacks, verbose, batches)
        self.stop_evaluating = False
        self.make_test_function()
        hooks.on_test_begin()
        self.reset_metrics()
        logs: Logs = {}
        for first, last, data in batches:
            hooks.on_test_batch_begin(first)
            logs = self.test_function(data)
            hooks.on_test_batch_end(last, logs)
            if self.stop_evaluating:
                break
        if is_in_fit:
            distribution.merge_metrics(self.metrics_variables)
        logs = pythonify_logs(self._get_metrics_result_or_logs(logs))
        hooks.on_test_end(logs)
        return self._results(logs, return_dict)

    @traceback_utils.filter_traceback
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        batches = self._batches(x, batch_size=batch_size, steps_per_epoch=steps)
        hooks = self._callback_list(callbacks, verbose, batches)
        self.stop_predicting = False
        self.make_predict_function()
        hooks.on_predict_begin()
        outputs = []
        for first, last, data in batches:
            hooks.on_predict_batch_begin(first)
            outputs.append(self.predict_function(data))
            hooks.on_predict_batch_end(last, {"outputs": outputs[-1]})
            if self.stop_predicting:
                break
        hooks.on_predict_end()
        if not outputs:
            raise Error(f'Model "{self.name}" was given no samples to predict.')
        return joined(outputs)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        self._assert_compile_called("train_on_batch")
        if class_weight is not None:
            if sample_weight is not None:
                raise Error(
                    "Arguments `sample_weight` and `class_weight` cannot be specified at the same "
                    "time. Multiply the classes' weights into sample_weight."
                )
            sample_weight = data_adapter_utils.class_weight_to_sample_weights(y, class_weight)
        if self.train_function is None:
            self._build_for("train_step", batch=(x, y, sample_weight))
            self.make_train_function()
            distribution.copy_from_first_rank(self.weights)
        self._reset_metrics_quickly()
        return self._results(self.train_function([(x, y, sample_weight)]), return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        self._assert_compile_called("test_on_batch")
        if self.test_function is None:
            self._build_for("test_step", batch=(x, y, sample_weight))
            self.make_test_function()
        self._reset_metrics_quickly()
        return self._results(self.test_function([(x, y, sample_weight)]), return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        self.make_predict_function()
        return self.predict_function([(x,)])
