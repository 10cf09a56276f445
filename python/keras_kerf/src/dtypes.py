"""Keras's rules for types, except that a tensor which was given 64 bits keeps them."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from keras.src.backend import config
from keras.src.backend.common import dtypes

_WIDER = {"int32": "int64", "uint32": "uint64", "float32": "float64"}

dtypes.PYTHON_DTYPES_MAP[np.dtype(object)] = "string"  # The type that a tensor of text shows.


def name_of(dtype: Any) -> str:
    """None stands for Keras's default float."""
    return str(dtypes.standardize_dtype(dtype))


@cache
def numpy_type(name: str) -> np.dtype[Any]:
    return np.dtype(object if name == "string" else getattr(ml_dtypes, name, name))


def is_float(name: str) -> bool:
    return "float" in name


def float_type(name: str) -> str:
    return name if is_float(name) else name_of(None)


def sum_type(name: str) -> str:
    """Small integers are added up and multiplied in 32 bits."""
    if is_float(name) or name.endswith(("32", "64")):
        return name
    return "uint32" if name.startswith("uint") else "int32"


def result_type(*kinds: str | type) -> str:
    """Python's `int` and `float` stand for numbers, which take the type of what they meet."""
    return _result_type(frozenset(kinds), config.floatx())


@cache
def _result_type(kinds: frozenset[str | type], floatx: str) -> str:
    name = str(dtypes.result_type(*kinds))
    if _WIDER.get(name) in kinds or (_WIDER.get(name) == floatx and name not in kinds):
        return _WIDER[name]
    return name


def implied_type(array: np.ndarray) -> str:
    """The type of the tensor that an array becomes, if none is asked for."""
    name = "string" if array.dtype.kind in "OSUT" else array.dtype.name
    if name == "float64" and config.floatx() != name:
        return "float32"
    if name in ("int64", "uint64"):
        narrow = np.iinfo(name.replace("64", "32"))
        if array.size == 0 or narrow.min <= array.min() <= array.max() <= narrow.max:
            return narrow.dtype.name
    return name
