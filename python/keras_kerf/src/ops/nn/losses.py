"""Cross-entropies, with the formulas of Keras on JAX."""

from keras.src.backend import config
from kerf import Error, _core

from ...operands import Operand, as_float, cast, convert_to_tensor
from ...tensor import Tensor
from .. import numpy as knp
from .activations import log_sigmoid, log_softmax, one_hot


def _check_shapes(target: tuple[int, ...], output: tuple[int, ...], extent: str = "") -> None:
    if target != output:
        raise Error(
            f"Arguments `target` and `output` must have the same shape{extent}. "
            f"Received: target.shape={target}, output.shape={output}"
        )


def _clipped(probabilities: Tensor) -> Tensor:
    return knp.clip(probabilities, config.epsilon(), 1 - config.epsilon())


def _log_probabilities(output: Tensor, from_logits: bool, axis: int) -> Tensor:
    if output.ndim == 0:
        raise Error("Argument `output` must be at least rank 1, with an axis over the classes.")
    if from_logits:
        return log_softmax(output, axis)
    return knp.log(_clipped(output / knp.sum(output, axis, keepdims=True)))


def categorical_crossentropy(
    target: Operand, output: Operand, from_logits: bool = False, axis: int = -1
) -> Tensor:
    truth, guess = convert_to_tensor(target), as_float(output)
    _check_shapes(truth.shape, guess.shape)
    return -knp.sum(truth * _log_probabilities(guess, from_logits, axis), axis)


def sparse_categorical_crossentropy(
    target: Operand, output: Operand, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """A negative label costs nothing, since padding is often marked so."""
    labels, logs = cast(target, "int32"), _log_probabilities(as_float(output), from_logits, axis)
    logs = knp.moveaxis(logs, axis, -1)
    if labels.ndim == logs.ndim and labels.shape[axis] == 1:
        labels = labels.squeeze(axis)
    _check_shapes(labels.shape, logs.shape[:-1], " up until the last dimension")
    classes = logs.shape[-1]
    fault = f"A label is {{}}, but the model gives {classes} classes. Number them from 0."
    labels = Tensor(_core.checked(labels.handle, (labels < classes).handle, fault))
    return -knp.sum(knp.where(one_hot(labels, classes, dtype="bool"), logs, 0), -1)


def binary_crossentropy(target: Operand, output: Operand, from_logits: bool = False) -> Tensor:
    guess = as_float(output)
    truth = cast(target, guess.dtype)
    _check_shapes(truth.shape, guess.shape)
    if from_logits:
        yes, no = log_sigmoid(guess), log_sigmoid(-guess)
    else:
        yes, no = knp.log(_clipped(guess)), knp.log(1 - _clipped(guess))
    return -(truth * yes + (1 - truth) * no)


def psnr(x1: Operand, x2: Operand, max_val: Operand) -> Tensor:
    a, b = as_float(x1), as_float(x2)
    if a.shape != b.shape:
        raise Error(f"Input shapes {a.shape} and {b.shape} must match for PSNR calculation.")
    return 20 * knp.log10(cast(max_val, b.dtype)) - 10 * knp.log10(knp.mean(knp.square(a - b)))
