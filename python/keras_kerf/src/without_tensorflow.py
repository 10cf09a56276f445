"""What Keras's lookups and FeatureSpace keep in TensorFlow, for where that is not installed.

Their constructors, checks and files stay Keras's own, on a stand-in for the little that they ask.
"""

import contextlib
import itertools
import json
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from .operands import convert_to_tensor, keras_op
from .stock import stock_layer
from .tensor import Tensor


@dataclass(frozen=True)
class _DType:
    name: str
    max = np.iinfo(np.int64).max

    @property
    def is_integer(self) -> bool:
        return "int" in self.name


class _Held:
    """A variable or a tensor of TensorFlow's."""

    def __init__(self, value: Any = None, *_: Any, **__: Any) -> None:
        self.assign(value)

    def assign(self, value: Any) -> None:
        self._value = np.array(value.numpy() if isinstance(value, _Held) else value)

    def numpy(self) -> np.ndarray:
        return self._value

    def value(self) -> "_Held":
        return self


_TENSORFLOW = SimpleNamespace(
    available=True,
    as_dtype=_DType,
    string=_DType("string"),
    Variable=_Held,
    convert_to_tensor=_Held,
    is_tensor=lambda _: False,
    executing_eagerly=lambda: True,
    init_scope=contextlib.nullcontext,
    io=SimpleNamespace(gfile=SimpleNamespace(join=os.path.join, exists=os.path.exists)),
    lookup=SimpleNamespace(experimental=SimpleNamespace(MutableHashTable=_Held)),
)


@dataclass(frozen=True, eq=False)
class _Table:
    """Keras would track each item of a list."""

    tokens: tuple[Any, ...] = ()


def _as_rows(x: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    return tensor if tensor.ndim > 1 else keras_op("Reshape", tensor, newshape=(-1, 1))


def _batches(data: Any, steps: int | None = None) -> Iterable[Any]:
    if isinstance(data, list | tuple | Mapping) or hasattr(data, "__array__"):
        return [data]
    return (b[0] if isinstance(b, tuple) else b for b in itertools.islice(data, steps))


def _adapt(layer: Any, batches: Iterable[Any]) -> None:
    lookup = getattr(layer, "_lookup_layer", layer)
    if lookup._has_input_vocabulary:
        raise ValueError(f'Layer "{layer.name}" was given its vocabulary, so it cannot adapt.')
    twin = stock_layer(layer, with_vocabulary=False)
    twin.adapt([_as_rows(batch).handle for batch in batches])
    learnt = json.loads(twin.options())
    size = len(learnt["vocabulary"] or ())
    lookup.set_vocabulary(learnt["vocabulary"] or [], (learnt["idf_weights"] or [])[:size] or None)


class IndexLookup:
    def _uninitialized_lookup_table(self: Any) -> _Table:
        return _Table()

    def _lookup_table_from_tokens(self: Any, tokens: np.ndarray) -> _Table:
        return _Table(tuple(tokens.tolist()))

    def _lookup_table_from_file(self: Any, filename: str) -> _Table:
        lines = Path(filename).read_text(encoding="utf-8").removesuffix("\n").split("\n")
        return _Table(tuple(lines if self.vocabulary_dtype == "string" else map(int, lines)))

    def vocabulary_size(self: Any) -> int:
        return len(self.lookup_table.tokens) + int(self._token_start_index())

    def get_vocabulary(self: Any, include_special_tokens: bool = True) -> list[Any]:
        special = [self.mask_token] * self._oov_start_index() + [
            self.oov_token
        ] * self.num_oov_indices
        return [*(special if include_special_tokens else ()), *self.lookup_table.tokens]

    def adapt(self: Any, data: Any, steps: int | None = None) -> None:
        _adapt(self, _batches(data, steps))


class TextVectorization:
    def adapt(
        self: Any, data: Any, batch_size: int | None = None, steps: int | None = None
    ) -> None:
        _adapt(self, _batches(data, steps))


class FeatureSpace:
    def adapt(self: Any, dataset: Any, verbose: int = 1) -> None:
        batches = list(_batches(dataset))
        for name in self._list_adaptable_preprocessors():
            column = np.concatenate([np.reshape(np.asarray(b[name]), (-1, 1)) for b in batches])
            self.preprocessors[name].adapt(column)
        self._is_adapted = True
        self.get_encoded_features()
        self.built = self._sublayers_built = True

    def __call__(self: Any, data: Mapping[str, Any]) -> Any:
        self._check_if_built()
        columns = {
            name: convert_to_tensor(data[name], f.dtype) for name, f in self.features.items()
        }
        features = self._preprocess_features({name: _as_rows(x) for name, x in columns.items()})
        merged = self._merge_features(features, self._cross_features(features))
        if any(x.ndim for x in columns.values()):
            return merged
        return merged[0] if self.output_mode == "concat" else {k: y[0] for k, y in merged.items()}


def graft(cls: Any) -> None:
    vars(sys.modules[cls.__module__])["tf"] = _TENSORFLOW
    for own in IndexLookup, TextVectorization, FeatureSpace:
        for name, method in vars(own).items() if own.__name__ == cls.__name__ else ():
            if callable(method):
                setattr(cls, name, method)
