"""Data that has names, such as a DataFrame or a dict, as the arrays of the inputs that they name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _core
from ._core import Error


def _columns(x: Any) -> list[tuple[str, Any]] | None:
    """Of a DataFrame of pandas or Polars, a Series, or a list of those. Numbers are no names."""
    if isinstance(x, list | tuple):
        parts = [_columns(item) for item in x] if x and _columns(x[0]) else [None]
        return [column for part in parts for column in part or ()] if all(parts) else None
    if hasattr(x, "columns") and hasattr(x, "to_numpy"):
        if all(isinstance(name, int | np.integer) for name in x.columns):
            return None
        # By position, since pandas lets two columns have one name.
        by_place = getattr(x, "iloc", x)
        return [(str(name), by_place[:, place]) for place, name in enumerate(x.columns)]
    if hasattr(x, "to_numpy") and isinstance(getattr(x, "name", None), str):
        return [(x.name, x)]
    return None


def _stack(columns: list[Any], shape: list[int], dtype: str) -> np.ndarray:
    """Each column goes straight to the input's type, so that an id loses no digit by a float."""
    rows = len(columns[0])
    stacked = np.empty((rows, len(columns)), dtype)
    for place, column in enumerate(columns):
        stacked[:, place] = np.asarray(column)
    return stacked.reshape(rows, *(len(columns) if size < 0 else size for size in shape[1:]))


def _is_named_alike(model: _core.Model, columns: list[tuple[str, Any]]) -> bool:
    keys, layers = model.input_names()
    known = {name.lower() for name in (*model.feature_names(), *keys, *layers)}
    return any(name.lower() in known for name, _ in columns)


def _from_table(model: _core.Model, x: Any, columns: list[tuple[str, Any]], adopts: bool) -> Any:
    specs = model.input_specs()
    is_listed = isinstance(x, list | tuple)
    if is_listed and not _is_named_alike(model, columns):
        return x
    try:
        places = model.match_columns([name for name, _ in columns], is_listed)
    except Error as error:
        raise Error(f'Model "{model.name()}" cannot use the table. {error}') from None
    chosen = [columns[place] for place in places]
    if adopts and not model.feature_names():
        model.set_feature_names([name for name, _ in chosen])
    arrays, rest = [], [column for _, column in chosen]
    for shape, dtype in specs:
        width = len(rest) if -1 in shape[1:] else int(np.prod(shape[1:]))
        arrays.append(_stack(rest[:width], shape, dtype))
        rest = rest[width:]
    keys, _ = model.input_names()
    return dict(zip(keys, arrays)) if keys else (arrays if len(arrays) > 1 else arrays[0])


def _from_dict(model: _core.Model, x: Mapping[str, Any], adopts: bool) -> Any:
    """As in Keras, keys that name no input are left out."""
    for names in model.input_names():
        if not names or not all(name in x for name in names):
            continue
        frames = [x[name] for name in names]
        if all(hasattr(frame, "columns") for frame in frames) and model.feature_names():
            return named_inputs(model, frames, adopts)
        return {name: x[name] for name in names}
    return dict(x)


def named_inputs(model: _core.Model, x: Any, adopts: bool = False) -> Any:
    """With `adopts`, a model that has no names for its columns takes the table's."""
    if isinstance(x, Mapping):
        return _from_dict(model, x, adopts)
    columns = _columns(x)
    return _from_table(model, x, columns, adopts) if columns else x
