"""Keras's layers for text and categories, which it computes with TensorFlow, on Kerf's own.

Keras has no hook for them, so each class is changed as it is defined.
"""

import functools
import importlib.util
import inspect
from collections.abc import Callable
from typing import Any

from kerf import _core

from . import changes, without_tensorflow
from .operands import convert_to_tensor
from .stock import stock_layer
from .tensor import Tensor

_PACKAGE = "keras.src.layers.preprocessing."
_COMPUTED = {"StringLookup", "IntegerLookup", "TextVectorization", "Hashing", "HashedCrossing"}
_HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None


def _twin(layer: Any) -> _core.StockLayer:
    """It is made again once the layer has another vocabulary."""
    table = getattr(getattr(layer, "_lookup_layer", layer), "lookup_table", None)
    made: _Twin | None = vars(layer).get("_kerf_twin")
    if made is None or made.table is not table:
        made = vars(layer)["_kerf_twin"] = _Twin(table, stock_layer(layer, with_vocabulary=True))
    return made.layer


class _Twin:
    def __init__(self, table: object, layer: _core.StockLayer) -> None:
        self.table, self.layer = table, layer

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


def _has_python(layer: Any) -> bool:
    return any(callable(getattr(layer, key, None)) for key in ("_standardize", "_split"))


def _on_kerf(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(self: Any, inputs: Any) -> Any:
        parts = inputs if original.__qualname__.startswith("HashedCrossing") else [inputs]

        # Inside tf.data it stays TensorFlow's, and so does a layer that has Python in it.
        if _HAS_TENSORFLOW and (
            _has_python(self) or type(parts[0]).__module__.startswith("tensorflow")
        ):
            return original(self, inputs)
        return Tensor(_twin(self).call([convert_to_tensor(x).handle for x in parts]))

    return call


def _compiled(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def initialize(self: Any, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        self.supports_jit = not _has_python(self)

    # Keras reads it in a way that does not follow functools.wraps.
    initialize.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
    return initialize


def _noting_a_change(original: Callable[..., None]) -> Callable[..., None]:
    """A program holds the vocabulary as a constant."""

    @functools.wraps(original)
    def record(self: Any) -> None:
        original(self)
        object.__setattr__(self, "_tensors_set_at", changes.note())

    return record


def take_over(cls: Any) -> None:
    name = cls.__name__
    if not cls.__module__.startswith(_PACKAGE):
        return
    if not _HAS_TENSORFLOW and name in {*_COMPUTED, "IndexLookup", "FeatureSpace"}:
        without_tensorflow.graft(cls)
    if name == "IndexLookup":
        cls._record_vocabulary_size = _noting_a_change(cls._record_vocabulary_size)
    if name in _COMPUTED:
        cls.call = _on_kerf(cls.call)
        cls.__init__ = _compiled(cls.__init__)
