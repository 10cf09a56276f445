"""The backend's part of every layer."""

import functools
import importlib
from typing import Any

from keras.src.backend.common.name_scope import current_path

from . import changes, text_layers
from .size import is_free
from .tensor import Tensor
from .tracing import outside_trace


def _keep_sizes_free_in_input_checks() -> None:
    """Keras takes the int of each size there, unless it is JAX's or PyTorch's, and has no hook."""
    checks: Any = importlib.import_module("keras.src.layers.input_spec")
    standardize = checks.standardize_shape
    checks.standardize_shape = lambda shape: (
        shape if type(shape) is tuple and any(map(is_free, shape)) else standardize(shape)
    )


_keep_sizes_free_in_input_checks()


class BackendLayer:
    _tensors_set_at = 0

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        text_layers.take_over(cls)

    def __init__(self) -> None:
        # A layer may be built in the middle of a trace, and what it makes then must outlive it.
        build = self.build  # type: ignore[attr-defined]

        @functools.wraps(build)
        def build_outside_trace(*arguments: Any, **keywords: Any) -> Any:
            return outside_trace(lambda: build(*arguments, **keywords))

        object.__setattr__(self, "build", build_outside_trace)

    def __setattr__(self, name: str, value: Any) -> None:
        # A program holds such a tensor as a constant, and `adapt` or `load_weights` replaces it.
        # One that the layer sets while it is called is only a by-product.
        if isinstance(value, Tensor) and not current_path():
            object.__setattr__(self, "_tensors_set_at", changes.note())
        super().__setattr__(name, value)
