"""The states of a Keras model's stateful recurrent layers, which no file holds."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from . import _core


def _stateful_layers(owner: Any, path: list[str]) -> Iterator[tuple[list[str], list[Any]]]:
    """Each one's name, after those of the layers round it, and its variables."""
    for layer in owner._flatten_layers(include_self=False, recursive=False):
        if hasattr(layer, "cell") and getattr(layer, "stateful", False):
            yield [*path, layer.name], list(_variables(layer.states))
        else:
            yield from _stateful_layers(layer, [*path, layer.name])


def _variables(nest: Any) -> Iterator[Any]:
    if hasattr(nest, "assign"):
        yield nest
    else:
        for item in nest or ():
            yield from _variables(item)


def take_states(keras_model: Any, core: _core.Model) -> None:
    for path, variables in _stateful_layers(keras_model, []):
        core.set_states(path, [np.asarray(variable.numpy()) for variable in variables])


def give_states(core: _core.Model, keras_model: Any) -> None:
    for path, variables in _stateful_layers(keras_model, []):
        for variable, value in zip(variables, core.states(path)):
            variable.assign(value)
