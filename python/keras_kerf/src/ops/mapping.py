"""A function applied along an axis."""

from collections.abc import Callable
from typing import Any

import optree
from kerf import Error, _core

from ..operands import Handles, convert_to_tensor, flatten, handles_of, keras_op, tensors_of
from ..tensor import Tensor
from ..tracing import in_trace, temporaries
from ..variable import Variable
from .control_flow import scan
from .regions import Scratch


def map(f: Callable[[Any], Any], xs: Any) -> Any:
    return scan(lambda _, x: ((), f(x)), (), xs)[1]


def vectorized_map(function: Callable[[Any], Any], elements: Any) -> Any:
    leaves, structure = flatten(elements)
    outputs: list[optree.PyTreeSpec] = []
    seeds: list[Variable] = []

    def on_one(handles: Handles) -> Handles:
        with temporaries(), Scratch() as scope:
            ys, y_structure = flatten(function(structure.unflatten(tensors_of(handles))))
            outputs.append(y_structure)
            seeds[:] = scope.assigned.values()
            for variable in seeds:
                if variable.name != "seed_generator_state":
                    raise Error(f"vectorized_map cannot assign to {variable.path}. Use ops.map.")
            return handles_of(convert_to_tensor(y) for y in [*seeds, *ys])

    def trace() -> Any:
        results = tensors_of(_core.vmap(on_one, handles_of(convert_to_tensor(x) for x in leaves)))
        for seed, states in zip(seeds, results):
            seed.assign(states[0])  # All elements made the same draws.
        return outputs[0].unflatten(results[len(seeds) :])

    return in_trace(trace)


def associative_scan(
    f: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0
) -> Any:
    if not callable(f):
        raise TypeError(f"`f` should be a callable. Received: f={f!r}")
    leaves, structure = flatten(elems)
    xs = [convert_to_tensor(x) for x in leaves]
    if any(x.shape[axis] != xs[0].shape[axis] for x in xs):
        shapes = [x.shape for x in xs]
        raise Error(f"Inputs must have the same first dimension, along the axis, but got {shapes}.")

    def cut(parts: list[Tensor], *bounds: int | None) -> list[Tensor]:
        return [x[(slice(None),) * (axis % x.ndim) + (slice(*bounds),)] for x in parts]

    def combine(earlier: list[Tensor], later: list[Tensor]) -> list[Tensor]:
        return flatten(f(structure.unflatten(earlier), structure.unflatten(later)))[0]

    def join(*parts: list[Tensor]) -> list[Tensor]:
        return [keras_op("Concatenate", *pieces, axis=axis) for pieces in zip(*parts)]

    # Neighbours are combined, and the half as many pairs are scanned: linear work in all.
    def prefixes(parts: list[Tensor]) -> list[Tensor]:
        length = parts[0].shape[axis]
        if length < 2:
            return parts
        odd = prefixes(combine(cut(parts, 0, -1, 2), cut(parts, 1, None, 2)))
        even = cut(parts, 0, 1)
        if length > 2:
            even = join(even, combine(cut(odd, (length - 1) // 2), cut(parts, 2, None, 2)))
        order = [i // 2 + i % 2 * ((length + 1) // 2) for i in range(length)]
        return [keras_op("Take", x, order, axis=axis) for x in join(even, odd)]

    step = -1 if reverse else 1
    return in_trace(
        lambda: structure.unflatten(cut(prefixes(cut(xs, None, None, step)), None, None, step))
    )
