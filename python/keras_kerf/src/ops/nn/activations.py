"""Activations, encodings and attention. Those that are spelled out get JAX's slope at zero."""

from typing import Any

from kerf import Error

from ... import dtypes
from ...operands import (
    Axes,
    Operand,
    as_float,
    cast,
    convert_to_tensor,
    is_number,
    keras_op,
    optional_handle,
    promoted_tensors,
    sizes,
)
from ...tensor import Tensor
from ..numpy.elementwise import expm1, of_float, unary, where

hard_sigmoid = of_float("HardSigmoid")
hard_silu = of_float("HardSilu")
hard_tanh = unary("HardTanh")
log_sigmoid = of_float("LogSigmoid")
relu = unary("Relu")
relu6 = unary("Relu6")
sigmoid = of_float("Sigmoid")
silu = of_float("Silu")
softplus = of_float("Softplus")
softsign = of_float("Softsign")
sparse_plus = of_float("SparsePlus")
sparse_sigmoid = of_float("SparseSigmoid")
tanh = of_float("Tanh")
tanh_shrink = of_float("TanhShrink")


def celu(x: Operand, alpha: float = 1.0) -> Tensor:
    tensor = as_float(x)
    return convert_to_tensor(
        where(tensor > 0, tensor, alpha * expm1(where(tensor > 0, 0, tensor) / alpha))
    )


def selu(x: Operand) -> Tensor:
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


def elu(x: Operand, alpha: float = 1.0) -> Tensor:
    return keras_op("Elu", as_float(x), alpha=alpha)


def gelu(x: Operand, approximate: bool = True) -> Tensor:
    return keras_op("Gelu", as_float(x), approximate=approximate)


def glu(x: Operand, axis: int = -1) -> Tensor:
    return keras_op("Glu", as_float(x), axis=axis)


def hard_shrink(x: Operand, threshold: float = 0.5) -> Tensor:
    return keras_op("HardShrink", as_float(x), threshold=threshold)


def soft_shrink(x: Operand, threshold: float = 0.5) -> Tensor:
    return keras_op("SoftShrink", as_float(x), threshold=threshold)


def leaky_relu(x: Operand, negative_slope: Operand = 0.2) -> Tensor:
    tensor = as_float(x)
    return convert_to_tensor(where(tensor >= 0, tensor, tensor * negative_slope))


def threshold(x: Operand, threshold: Operand, default_value: Operand) -> Tensor:
    tensor = convert_to_tensor(x)
    return convert_to_tensor(where(tensor > threshold, tensor, default_value))


def _over_axes(name: str, x: Operand, axis: Axes) -> Tensor:
    logits = as_float(x)
    return keras_op(name, logits, axis=range(logits.ndim) if axis is None else sizes(axis))


def softmax(x: Operand, axis: Axes = -1) -> Tensor:
    return _over_axes("Softmax", x, axis)


def log_softmax(x: Operand, axis: Axes = -1) -> Tensor:
    return _over_axes("LogSoftmax", x, axis)


def sparsemax(x: Operand, axis: int = -1) -> Tensor:
    return keras_op("Sparsemax", as_float(x), axis=axis, revised_formula=True)


def _hot(name: str, x: Operand, num_classes: int, axis: int, dtype: Any, sparse: bool) -> Tensor:
    classes = convert_to_tensor(x, "int32", sparse)
    return keras_op(name, classes, num_classes=num_classes, axis=axis, dtype=dtypes.name_of(dtype))


def one_hot(
    x: Operand, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> Tensor:
    return _hot("OneHot", x, num_classes, axis, dtype, sparse)


def multi_hot(
    x: Operand, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> Tensor:
    return _hot("MultiHot", x, num_classes, axis, dtype, sparse)


def dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    bias: Operand = None,
    mask: Operand = None,
    scale: Operand = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Tensor:
    if flash_attention and attn_logits_soft_cap:
        raise Error("Kerf does not implement flash_attention=True with attn_logits_soft_cap.")
    q, k, v = promoted_tensors(query, key, value, to_float=True)
    if {q.ndim, k.ndim, v.ndim} != {4}:
        shapes = ", ".join(str(x.shape) for x in (q, k, v))
        raise Error(f"`dot_product_attention` only supports 4D inputs, but got {shapes}.")
    if scale is not None and not is_number(scale):
        q, scale = q * cast(scale, q.dtype), 1
    return keras_op(
        "DotProductAttention",
        q,
        k,
        v,
        bias=optional_handle(None if bias is None else cast(bias, q.dtype)),
        mask=optional_handle(None if mask is None else cast(mask, "bool")),
        scale=scale,
        is_causal=bool(is_causal),
        attn_logits_soft_cap=attn_logits_soft_cap,
    )
