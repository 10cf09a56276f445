"""Branches and loops. Python runs those whose conditions it can know."""

from collections.abc import Callable, Sequence
from typing import Any

import optree
from kerf import Error, _core

from ..operands import (
    Handles,
    Operand,
    cast,
    convert_to_tensor,
    flatten,
    handle_of,
    handles_of,
    keras_op,
    known,
    sizes,
    tensors_of,
)
from ..tensor import Tensor
from ..tracing import in_trace
from .regions import Carry, Updates


def _truth(x: Operand) -> _core.Tensor:
    return keras_op("Reshape", cast(x, "bool"), newshape=()).handle


def branch(pred: Operand, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    """A `cond` that is left to the program."""
    updates = Updates(true_fn, false_fn)
    structures: list[optree.PyTreeSpec] = []

    def traced(function: Callable[[], Any]) -> Callable[[Handles], Handles]:
        def region(_: Handles) -> Handles:
            with updates.region():
                leaves, structure = flatten(function())
                if structures and structure.num_leaves != structures[0].num_leaves:
                    raise Error(f"One branch gives {structures[0]}, and the other {structure}.")
                structures.append(structure)
                return updates.values() + handles_of(leaves)

        return region

    results = _core.cond(_truth(pred), traced(true_fn), traced(false_fn))
    return structures[0].unflatten(tensors_of(updates.take_from(results)))


def cond(pred: Operand, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    if (value := known(pred)) is None:
        return branch(pred, true_fn, false_fn)
    return true_fn() if value else false_fn()


def switch(index: Operand, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    if len(branches) == 1:
        return branches[0](*operands)
    half = len(branches) // 2
    return cond(
        index < half,
        lambda: switch(index, branches[:half], *operands),
        lambda: switch(index - half, branches[half:], *operands),
    )


def _traced_while(
    holds: Callable[[Any], Operand], advance: Callable[[Any], Any], initial: Any, most: int | None
) -> Any:
    carry = Carry(initial, advance)

    def condition(handles: Handles) -> Handles:
        with carry.updates.region():
            return [_truth(holds(carry.unpack(handles)))]

    def body(handles: Handles) -> Handles:
        with carry.updates.region():
            return carry.pack(advance(carry.unpack(handles)))

    return carry.unpack(_core.while_loop(condition, body, carry.initial, most))


def while_loop(
    cond: Callable[..., Operand],
    body: Callable[..., Any],
    loop_vars: Any,
    maximum_iterations: Operand = None,
) -> Any:
    is_tuple = isinstance(loop_vars, tuple | list)
    state = tuple(loop_vars) if is_tuple else (loop_vars,)

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(body(*state)) if is_tuple else (body(*state),)

    if not _core.is_tracing():
        leaves, structure = flatten(state)
        state, done = structure.unflatten(map(convert_to_tensor, leaves)), 0
        while (maximum_iterations is None or done < maximum_iterations) and cond(*state):
            state, done = advance(state), done + 1
    elif maximum_iterations is None or known(maximum_iterations) is not None:
        most = None if maximum_iterations is None else int(maximum_iterations)
        if most is None or most > 0:
            state = _traced_while(lambda state: cond(*state), advance, state, most)
    else:
        _, state = _traced_while(
            lambda pair: cast(cond(*pair[1]), "bool") & (pair[0] < maximum_iterations),
            lambda pair: (pair[0] + 1, advance(pair[1])),
            (convert_to_tensor(0), state),
            None,
        )
    return state if is_tuple else state[0]


def fori_loop(
    lower: Operand, upper: Operand, body_fun: Callable[[Any, Any], Any], init_val: Any
) -> Any:
    if not _core.is_tracing():
        for i in range(int(lower), int(upper)):
            init_val = body_fun(i, init_val)
        return init_val
    if known(lower) is None or known(upper) is None:
        start = (convert_to_tensor(lower), init_val)
        return while_loop(lambda i, _: i < upper, lambda i, x: (i + 1, body_fun(i, x)), start)[1]
    steps = Tensor(_core.arange(max(int(upper) - int(lower), 0))) + int(lower)
    return scan(lambda x, i: (body_fun(i, x), None), init_val, steps)[0]


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int = 1,
) -> tuple[Any, Any]:
    """`unroll` changes no result, and the compiler decides it."""
    if not callable(f):
        raise TypeError(f"`f` should be a callable. Received: f={f!r}")
    if not isinstance(unroll, int) or (unroll < 1 and unroll is not False):
        raise Error(f"`unroll` must be an positive integer or boolean, and not {unroll!r}.")
    leaves, structure = flatten(xs)
    sequences = [convert_to_tensor(x) for x in leaves]
    lengths = [x.shape[0] for x in sequences] + ([] if length is None else [*sizes(length)])
    if not lengths or any(other != lengths[0] for other in lengths):
        raise Error(f"Give values to scan over and a `length` that agree, not {lengths}.")
    outputs: list[optree.PyTreeSpec] = []

    def trace() -> tuple[Any, Any]:
        def first() -> Any:
            return structure.unflatten(
                Tensor(_core.unknown(x.shape[1:], x.dtype_name)) for x in sequences
            )

        carry = Carry(init, lambda state: f(state, first())[0])
        count = len(carry.initial)

        def step(handles: Handles) -> Handles:
            with carry.updates.region():
                x = structure.unflatten(tensors_of(handles[count : count + len(sequences)]))
                state, y = f(carry.unpack(handles), x)
                ys, y_structure = flatten(y)
                outputs.append(y_structure)
                return carry.pack(state) + [handle_of(convert_to_tensor(y)) for y in ys]

        scanned = handles_of(sequences) or [_core.arange(lengths[0])]
        results = _core.scan(step, carry.initial, scanned, reverse)
        return carry.unpack(results), outputs[0].unflatten(tensors_of(results[count:]))

    return in_trace(trace)
