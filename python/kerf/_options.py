"""Python's values as the JSON that the C++ side reads."""

import inspect
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from ._core import Error

Path: TypeAlias = str | os.PathLike[str]
Shape: TypeAlias = Sequence[int | str | None]


def keras_of(thing: object) -> Any:
    """The Keras module that an object or its class comes from, or None. Kerf imports none."""
    for origin in (thing, *type(thing).__mro__):
        package = str(getattr(origin, "__module__", "")).partition(".")[0]
        if package in ("keras", "tf_keras"):
            return sys.modules[package]
    return None


@contextmanager
def whole_config(thing: Any) -> Iterator[None]:
    """Keras leaves some options out of a loss's or a metric's config, such as Huber's delta."""
    given = getattr(thing, "_fn_kwargs", {})
    config = thing.get_config() if given else {}
    known = inspect.signature(type(thing)).parameters if given else {}
    lost = {
        k: given[k] for k in known if k in given.keys() - config and given[k] != known[k].default
    }
    if lost:
        thing.get_config = lambda: config | lost
    try:
        yield
    finally:
        if lost:
            del thing.get_config


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if keras := keras_of(value):
        with whole_config(value):
            serialized = keras.saving.serialize_keras_object(value)
        # Some formulas depend on the release.
        return serialized | {"keras_version": getattr(keras, "__version__", "2.0")}
    raise Error(
        f"A kerf.Model cannot compile {value!r}, which is Python code. Run Keras on Kerf instead, "
        "with import kerf.keras. Or give a name, one of Keras's own objects, or a C++ plugin."
    )


def as_json(**options: Any) -> str:
    return json.dumps(options, default=_plain)


def _size(size: int | str | None) -> int:
    """As C++ writes it: kNone, a number, or UpTo a bound."""
    if size is None:
        return -1
    if isinstance(size, str) and re.fullmatch(r"\.\.[1-9][0-9]{0,17}", size):
        return -int(size[2:]) - 1
    if isinstance(size, str) or size < 0:
        raise Error(f'A size is a number, None, or a bound such as "..256", and not {size!r}.')
    return size


def sizes(shape: Shape) -> list[int]:
    return [_size(size) for size in shape]
