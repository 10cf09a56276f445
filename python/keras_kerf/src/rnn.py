"""Recurrent layers, as scans."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from keras.src import tree

from .operands import Operand, cast, convert_to_tensor, flatten
from .ops import numpy as knp
from .ops.control_flow import scan
from .tensor import Tensor

Activation = Callable[[Tensor], Tensor]
# The last output, all outputs, and the last states.
Outcome = tuple[Any, Any, Any]


def _swap_batch_and_time(x: Any) -> Any:
    return tree.map_structure(lambda leaf: knp.swapaxes(leaf, 0, 1), x)


def _unless_masked(mask: Tensor, new: Any, old: Sequence[Operand]) -> Any:
    leaves, structure = flatten(new)
    return structure.unflatten(
        knp.where(mask.reshape(-1, *[1] * (x.ndim - 1)), x, y) for x, y in zip(leaves, old)
    )


def rnn(
    step_function: Callable[[Any, Any], tuple[Any, Any]],
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Operand = None,
    constants: Sequence[Operand] | None = None,
    unroll: bool = False,
    input_length: int | None = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> Outcome:
    """`unroll` changes no result, and the compiler decides it."""
    if mask is not None:
        mask = cast(mask, "bool")
        mask = knp.any(mask, range(2, mask.ndim))
    leaves, structure = flatten((inputs, mask))
    leaves = [knp.swapaxes(x, 0, 0 if time_major else 1) for x in leaves]
    sequences = structure.unflatten(knp.flip(x, 0) if go_backwards else x for x in leaves)

    def step(states: Any, given: tuple[Any, Tensor | None]) -> tuple[Any, Any]:
        x, is_real = given
        output, new_states = step_function(x, [*states, *constants] if constants else states)
        if is_real is None:
            return new_states, output
        if zero_output_for_mask:
            held = [0] * len(flatten(output)[0])
        else:  # A cell's first state is its last output, and a stack's last cell gives it.
            held = flatten(states[-1] if tree.is_nested(states[0]) else states)[0]
        new_states = _unless_masked(is_real, new_states, flatten(states)[0])
        return new_states, _unless_masked(is_real, output, held)

    states, outputs = scan(step, initial_states, sequences)
    last = tree.map_structure(lambda y: y[-1], outputs)
    if not return_all_outputs:
        outputs = tree.map_structure(lambda y: y[None], last)
    return last, outputs if time_major else _swap_batch_and_time(outputs), states


def _over_projections(
    step: Callable[[Tensor, Any], tuple[Tensor, Any]],
    inputs: Operand,
    kernel: Operand,
    bias: Operand,
    states: list[Operand],
    mask: Operand,
    return_sequences: bool,
    go_backwards: bool,
) -> Outcome:
    """The inputs of all steps are multiplied at once, and only the states inside the loop."""
    if mask is not None:
        raise NotImplementedError  # Only the layer knows what a masked step must give.
    projected = knp.swapaxes(inputs, 0, 1) @ kernel
    projected = projected if bias is None else projected + bias
    states = [cast(state, projected.dtype) for state in states]
    _, outputs, states = rnn(step, projected, states, go_backwards, time_major=True)
    return (
        states[0],
        _swap_batch_and_time(outputs) if return_sequences else states[0][:, None],
        states,
    )


def lstm(
    inputs: Operand,
    initial_state_h: Operand,
    initial_state_c: Operand,
    mask: Operand,
    kernel: Operand,
    recurrent_kernel: Operand,
    bias: Operand,
    activation: Activation,
    recurrent_activation: Activation,
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
) -> Outcome:
    def step(x: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        admit, keep, candidate, emit = knp.split(x + states[0] @ recurrent_kernel, 4, -1)
        kept = recurrent_activation(keep) * states[1]
        cell = kept + recurrent_activation(admit) * activation(candidate)
        hidden = recurrent_activation(emit) * activation(cell)
        return hidden, [hidden, cell]

    states = [initial_state_h, initial_state_c]
    return _over_projections(
        step, inputs, kernel, bias, states, mask, return_sequences, go_backwards
    )


def gru(
    inputs: Operand,
    initial_state: Operand,
    mask: Operand,
    kernel: Operand,
    recurrent_kernel: Operand,
    bias: Operand,
    activation: Activation,
    recurrent_activation: Activation,
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
    reset_after: bool = True,
) -> Outcome:
    if not reset_after:
        raise NotImplementedError
    input_bias, state_bias = (None, 0) if bias is None else convert_to_tensor(bias)

    def step(x: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        seen = knp.split(x, 3, -1)
        recalled = knp.split(states[0] @ recurrent_kernel + state_bias, 3, -1)
        keep, reset = (recurrent_activation(seen[i] + recalled[i]) for i in range(2))
        hidden = keep * states[0] + (1 - keep) * activation(seen[2] + reset * recalled[2])
        return hidden, [hidden]

    return _over_projections(
        step, inputs, kernel, input_bias, [initial_state], mask, return_sequences, go_backwards
    )


def cudnn_ok(*arguments: Any, **keywords: Any) -> bool:
    return False


def bidirectional_lstm(*arguments: Any, **keywords: Any) -> NoReturn:
    raise NotImplementedError  # Keras then calls each direction's layer.


bidirectional_gru = bidirectional_lstm
