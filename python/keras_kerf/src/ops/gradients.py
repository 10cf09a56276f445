"""Derivatives of Python functions, which the compiler takes of their traces."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import optree
from keras.src import tree
from keras.src.backend.common.backend_utils import standardize_argnums
from kerf import Error, _core

from .. import dtypes
from ..operands import (
    Handles,
    Operand,
    cast,
    convert_to_tensor,
    flatten,
    handles_of,
    keras_op,
    tensors_of,
)
from ..tensor import Tensor
from ..tracing import in_trace, outside_trace
from ..variable import Variable
from .control_flow import branch


def stop_gradient(variable: Any) -> Any:
    leaves, structure = flatten(variable)
    return structure.unflatten(keras_op("StopGradient", convert_to_tensor(x)) for x in leaves)


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    def gradient(*arguments: Any, **keywords: Any) -> Any:
        positions = standardize_argnums(argnums, len(arguments))
        leaves, structure = flatten(tuple(arguments[i] for i in positions))

        def total(handles: Handles) -> Handles:
            chosen = dict(zip(positions, structure.unflatten(tensors_of(handles))))
            y = f(*(chosen.get(i, x) for i, x in enumerate(arguments)), **keywords)
            return [keras_op("Sum", convert_to_tensor(y)).handle]

        def trace() -> Any:
            xs = handles_of(map(convert_to_tensor, leaves))
            return structure.unflatten(tensors_of(_core.vjp(total, xs, handles_of([1.0]))))

        gradients = in_trace(trace)
        return gradients[0] if isinstance(argnums, int) else gradients

    return gradient


def jvp(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> Any:
    leaves, structure = flatten(tuple(primals))
    results: list[Any] = []

    def outputs(handles: Handles) -> Handles:
        result = fun(*structure.unflatten(tensors_of(handles)))
        results.extend(result if has_aux else [result])
        return handles_of(flatten(results[0])[0])

    def trace() -> Any:
        xs = [convert_to_tensor(x) for x in leaves]
        directions = [cast(t, x.dtype) for t, x in zip(flatten(tangents)[0], xs, strict=True)]
        changes = tensors_of(_core.jvp(outputs, handles_of(xs), handles_of(directions)))
        return results[0], flatten(results[0])[1].unflatten(changes), *results[1:]

    return in_trace(trace)


def _is_differentiable(x: Any) -> bool:
    return isinstance(x, Tensor) and dtypes.is_float(x.dtype_name)


def custom_gradient(fun: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(fun)
    def with_gradient(*arguments: Any, **keywords: Any) -> Any:
        arguments = tree.map_structure(
            lambda x: x.value if isinstance(x, Variable) else x, arguments
        )
        y, rule = fun(*arguments, **keywords)
        inputs = tree.flatten(arguments)
        if not _core.is_tracing() or not any(map(_is_differentiable, inputs)):
            return y
        ys, structure = flatten(y)

        def backward(upstream: Handles) -> Handles:
            given = tree.flatten(rule(structure.unflatten(tensors_of(upstream))))
            if len(given) != len(inputs):
                raise Error(
                    f"A custom gradient must give one tensor or None for each of its function's "
                    f"{len(inputs)} arguments, but it gave {len(given)}."
                )
            return handles_of(
                keras_op("ZerosLike", x) if gradient is None else cast(gradient, x.dtype)
                for x, gradient in zip(inputs, given)
                if _is_differentiable(x)
            )

        xs = handles_of(filter(_is_differentiable, inputs))
        return structure.unflatten(tensors_of(_core.custom_gradient(handles_of(ys), xs, backward)))

    return with_gradient


@functools.cache
def _always() -> _core.Variable:
    """True, though the compiler cannot tell."""
    return outside_trace(lambda: _core.Variable.holding("remat", convert_to_tensor(True).handle))


def remat(f: Callable[..., Any]) -> Callable[..., Any]:
    """The gradient of a branch keeps nothing that is computed inside it, but runs it again."""

    def recomputed(*arguments: Operand, **keywords: Operand) -> Any:
        if not _core.is_tracing():
            return f(*arguments, **keywords)
        results: list[tuple[list[Any], optree.PyTreeSpec]] = []

        def call() -> Any:
            results.append(flatten(y := f(*arguments, **keywords)))
            return y

        def zeros() -> Any:
            ys, structure = results[0]
            return structure.unflatten(
                Tensor(_core.full(y.shape, 0, dtypes.name_of(y.dtype))) for y in ys
            )

        return branch(Tensor(_always().read()), call, zeros)

    return recomputed
