"""Data that has names, such as a DataFrame or a dict, as arrays for the inputs of those names."""

import json
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _core
from ._core import Error
from ._options import as_json

_LISTS = {"targets", "features", "ignored", "categories", "labels", "classes", "calendar"}
_GAPS_TO_PANDAS = {"NA", "N/A", "n/a", "None", "NULL", "null"}
_Rule = tuple[str | None, list[str]]  # What fills a column's gaps, and its categories.


def file_options(options: dict[str, Any]) -> str:
    """One name will do for a list of them, and a number for what fills a gap."""
    plain = {
        key: [value] if key in _LISTS and not isinstance(value, list | tuple) else value
        for key, value in options.items()
    }
    plain["fills"] = {name: str(fill) for name, fill in options.get("fills", {}).items()}
    return as_json(**plain | {"empty": str(plain.get("empty", ""))})


@dataclass(frozen=True, eq=False)
class _Column:
    name: str
    table: Any
    place: int | None = None  # None for a Series.

    def series(self) -> Any:
        # By position, since pandas lets two columns have one name.
        return (
            self.table
            if self.place is None
            else getattr(self.table, "iloc", self.table)[:, self.place]
        )

    def values(self) -> np.ndarray:
        return np.asarray(self.series())

    def is_known(self) -> Any:
        series = self.series()
        return series.notna() if hasattr(series, "notna") else series.is_not_null()


def _columns(x: Any) -> list[_Column]:
    """Of a DataFrame of pandas or Polars, a Series, or a list of those. Numbers are no names."""
    if isinstance(x, list | tuple):
        parts = [_columns(item) for item in x] if x and _columns(x[0]) else []
        return [column for part in parts for column in part] if all(parts) else []
    if not hasattr(x, "to_numpy"):
        return []
    if not hasattr(x, "columns"):
        return [_Column(x.name, x)] if isinstance(getattr(x, "name", None), str) else []
    if all(isinstance(name, int | np.integer) for name in x.columns):
        return []
    return [_Column(str(name), x, place) for place, name in enumerate(x.columns)]


def _respelled(column: _Column, texts: np.ndarray, categories: list[str]) -> np.ndarray:
    """A category matches in any letter case, and pandas holds 1 as 1.0 beside a gap."""

    def plain(text: str) -> str:
        return re.sub(r"^([-+]?\d+)\.0*$", r"\1", text).casefold()

    known = {plain(category): category for category in categories}
    distinct, places = np.unique(texts, return_inverse=True)
    spelled = [text if text in categories else known.get(plain(text), text) for text in distinct]
    if unknown := sorted(set(spelled) - {"", *categories}):
        warnings.warn(
            f'The column "{column.name}" has values that are none of the model\'s categories, such '
            f'as "{unknown[0]}". They count as empty.',
            stacklevel=1,
        )
    if "" in spelled and (lost := [c for c in categories if c in _GAPS_TO_PANDAS]):
        warnings.warn(
            f'The column "{column.name}" has gaps, and the model has the category "{lost[0]}". '
            "Read the file with model.read, or with keep_default_na=False.",
            stacklevel=1,
        )
    return np.array(spelled, object)[places]


def _filled(column: _Column, dtype: str, fill: str | None, categories: list[str]) -> np.ndarray:
    """Each column goes straight to the input's type, so that an id loses no digit by a float."""
    values = column.values()
    if dtype == "string":
        texts = values.astype(str)
        is_known = np.asarray(column.is_known()) & (texts != "")
        filled = np.where(is_known, texts.astype(object), fill or "")
        return _respelled(column, filled, categories) if categories else filled
    return (values if fill is None else np.where(column.is_known(), values, float(fill))).astype(
        dtype
    )


def _stack(columns: list[_Column], shape: list[int], dtype: str, rules: list[_Rule]) -> np.ndarray:
    stacked = np.stack([_filled(c, dtype, *rule) for c, rule in zip(columns, rules)], axis=1)
    return stacked.reshape(len(stacked), *(len(columns) if n < 0 else n for n in shape[1:]))


def _has_names_for(model: _core.Model, x: Any, columns: list[_Column]) -> bool:
    """A list is in order unless a name says otherwise, and a row fills no input of any size."""
    keys, layers = model.input_names()
    features = model.feature_names()
    if isinstance(x, list | tuple):
        known = {name.lower() for name in (*features, *keys, *layers)}
        return any(column.name.lower() in known for column in columns)
    return bool(layers) and bool(features or all(-1 not in s[1:] for s, _ in model.input_specs()))


def _from_table(model: _core.Model, x: Any, columns: list[_Column], adopts: bool) -> Any:
    is_listed = isinstance(x, list | tuple)
    try:
        places = model.match_columns([column.name for column in columns], is_listed)
    except Error as error:
        raise Error(f'Model "{model.name()}" cannot use the table. {error}') from None
    rest = [columns[place] for place in places]
    if adopts and not model.feature_names():
        model.set_feature_names([column.name for column in rest])
    specs = model.input_specs()
    keys, _ = model.input_names()
    schema = json.loads(model.schema())
    stored, categories = schema.get("fills", {}), schema.get("categories", {})
    names = model.feature_names() or [""] * len(rest)
    rules = [(stored.get(name), categories.get(name, [])) for name in names]
    is_plain = not (is_listed or keys or stored) and rest == columns
    if is_plain and specs == [([-1, len(rest)], "float32")]:
        return x.to_numpy().astype("float32", copy=False)  # Much quicker than a column at a time.
    arrays = []
    for shape, dtype in specs:
        width = len(rest) if -1 in shape[1:] else int(np.prod(shape[1:]))
        arrays.append(_stack(rest[:width], shape, dtype, rules[:width]))
        rest, rules = rest[width:], rules[width:]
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
    if isinstance(x, np.ndarray):
        return x
    if isinstance(x, Mapping):
        return _from_dict(model, x, adopts)
    columns = _columns(x)
    if columns and _has_names_for(model, x, columns):
        return _from_table(model, x, columns, adopts)
    return x
