"""Live Keras models: taking one over, and finding where its answers and Kerf's part."""

import inspect
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ._core import Error
from ._model import Model, load
from ._options import keras_of, whole_config
from ._states import take_states


def _leaves(nest: Any) -> Iterator[Any]:
    if isinstance(nest, dict | list | tuple):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from _leaves(item)
    else:
        yield nest


def _compiled_with(keras_model: Any) -> Iterator[Any]:
    return _leaves(getattr(getattr(keras_model, "_compile_config", None), "config", ()))


def _lost_in_a_file(keras_model: Any, trains: bool, has_plugins: bool) -> Iterator[str]:
    """A file gives a function by its name alone, which may be that of one of Keras's."""
    layers = list(keras_model._flatten_layers())
    functions = [getattr(layer, "activation", None) for layer in layers]
    if trains:
        # Keras's wrappers of functions.
        functions += (getattr(x, "_fn", getattr(x, "fn", x)) for x in _compiled_with(keras_model))
    for function in () if has_plugins else functions:
        if inspect.isfunction(function) and not keras_of(function):
            yield f"the Python function {function.__name__}"
    optimizer = getattr(keras_model, "optimizer", None)
    if not trains or optimizer is None:
        return
    if any(
        getattr(optimizer, "_exclude_from_weight_decay" + end, None) for end in ("", "_pattern")
    ):
        yield "exclude_from_weight_decay"
    for layer in layers:
        own = getattr(layer, "_trainable_variables", ()) if layer.trainable else ()
        yield from (f"the freezing of {v.path} without its layer" for v in own if not v.trainable)


def from_keras(keras_model: Any, **options: Any) -> Model:
    """A copy of the model, with its weights, its compile options and all its states.

    The options are those of `load`.
    """
    if keras_of(keras_model) is None or not hasattr(keras_model, "save"):
        raise TypeError(f"{keras_model!r} is not a Keras model. Open a file with kerf.load.")
    has_plugins = bool(options.get("plugins"))
    if lost := list(_lost_in_a_file(keras_model, options.get("compile", True), has_plugins)):
        raise Error(
            f'Kerf cannot take over {", ".join(lost)}, of the Keras model "{keras_model.name}". '
            "Run Keras on Kerf instead, with import kerf.keras. What bears on training alone is "
            "left out with compile=False."
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        with warnings.catch_warnings(), ExitStack() as stack:
            for thing in _compiled_with(keras_model):
                stack.enter_context(whole_config(thing))
            warnings.simplefilter("ignore")  # They are about opening it in Keras.
            keras_model.save(path)
        try:
            model = load(path, **options)
        except Error as error:
            what = f'the Keras model "{keras_model.name}"'
            raise Error(str(error).replace(f'"{path}"', what)) from None
    take_states(keras_model, model._core)
    return model


@dataclass(frozen=True)
class Comparison:
    """`differences` has each layer's largest, as a fraction of its largest value, in call order."""

    differences: dict[str, float]
    tolerance: float

    @property
    def first_departure(self) -> str | None:
        """The first layer beyond the tolerance, or None."""
        found = (name for name, gap in self.differences.items() if not gap <= self.tolerance)
        return next(found, None)

    def __str__(self) -> str:
        if layer := self.first_departure:
            return f'Kerf first departs from Keras at "{layer}", by {self.differences[layer]:.2g}.'
        largest = max(self.differences.values(), default=0)
        return f"Kerf agrees with Keras on {len(self.differences)} outputs, to {largest:.2g}."


def _outputs(graph: Any, keras: Any) -> Iterator[tuple[str, Any]]:
    """Each layer's output tensors, under the names that Kerf's Activations gives them."""
    levels = graph._nodes_by_depth  # Keras has no public way to the calls of a shared layer.
    nodes = [node for depth in sorted(levels, reverse=True) for node in levels[depth]]
    for node in nodes:
        layer = node.operation
        if node.is_input:
            continue
        call = [own for own in layer._inbound_nodes if own in nodes].index(node)
        name = f"{layer.name}#{call}" if call else layer.name
        for index, tensor in enumerate(keras.tree.flatten(node.outputs)):
            yield f"{name}:{index}" if index else name, tensor


def _difference(ours: np.ndarray | None, theirs: np.ndarray) -> float:
    if ours is None or ours.shape != theirs.shape:
        return float("inf")
    a, b = ours.astype("float64"), theirs.astype("float64")
    differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
    scale = np.abs(b[np.isfinite(b)]).max(initial=1e-30)
    return float(np.abs(a[differs] - b[differs]).max(initial=0) / scale)


def compare(
    keras_model: Any, x: Any, model: Model | None = None, *, tolerance: float = 1e-4
) -> Comparison:
    """Runs a batch through Keras 3 and through Kerf, and compares them layer by layer.

    `model` is by default from_keras(keras_model). A nested model counts as one layer.
    """
    ours = Model((model or from_keras(keras_model))._core.activations()).predict_on_batch(x)
    keras = keras_of(keras_model)
    graph = getattr(keras_model, "_functional", None) or keras_model
    tensors = dict(_outputs(graph, keras))
    theirs = keras.Model(graph.input, list(tensors.values()))(x, training=False)
    pairs = zip(tensors, map(keras.ops.convert_to_numpy, keras.tree.flatten(theirs)))
    return Comparison({name: _difference(ours.get(name), y) for name, y in pairs}, tolerance)
