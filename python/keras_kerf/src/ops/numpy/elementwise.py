"""Functions of each element by itself."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras.src.backend.common.backend_utils import vectorize_impl
from kerf import _core

from ... import dtypes
from ...operands import (
    Operand,
    as_float,
    cast,
    convert_to_tensor,
    handles_of,
    keras_op,
    nonzero_of,
    numbers_for,
    promoted,
    promoted_tensors,
)
from ...tensor import Tensor
from ..control_flow import while_loop
from ..mapping import vectorized_map

Unary = Callable[[Operand], Tensor]
Binary = Callable[[Operand, Operand], Tensor]


def unary(name: str, convert: Unary = convert_to_tensor) -> Unary:
    return lambda x: keras_op(name, convert(x))


def of_float(name: str) -> Unary:
    return unary(name, as_float)


def binary(name: str, to_float: bool = False) -> Binary:
    return lambda x1, x2: keras_op(name, *promoted(x1, x2, to_float=to_float))


def as_number(x: Operand) -> Tensor:
    tensor = convert_to_tensor(x)
    return cast(tensor, "int32") if tensor.dtype_name == "bool" else tensor


def _logical(name: str) -> Binary:
    return lambda x1, x2: keras_op(name, cast(x1, "bool"), cast(x2, "bool"))


def _extreme(of_floats: Callable[..., _core.Tensor], name: str) -> Binary:
    def op(x1: Operand, x2: Operand) -> Tensor:
        pair = promoted(x1, x2)
        if any(isinstance(x, Tensor) and dtypes.is_float(x.dtype_name) for x in pair):
            return Tensor(of_floats(*handles_of(pair)))
        return keras_op(name, *pair)

    return op


def _bitwise(op: Callable[[_core.Tensor, _core.Tensor], _core.Tensor]) -> Binary:
    return lambda x, y: Tensor(op(*handles_of(promoted(x, y))))


isfinite = unary("Isfinite")
isinf = unary("Isinf")
isnan = unary("Isnan")
isneginf = unary("Isneginf")
isposinf = unary("Isposinf")
logical_not = unary("LogicalNot", lambda x: cast(x, "bool"))
negative = unary("Negative")
sign = unary("Sign")
square = unary("Square", as_number)
trunc = unary("Trunc")

arccos = of_float("Arccos")
arccosh = of_float("Arccosh")
arcsin = of_float("Arcsin")
arcsinh = of_float("Arcsinh")
arctan = of_float("Arctan")
arctanh = of_float("Arctanh")
cbrt = of_float("Cbrt")
ceil = of_float("Ceil")
cos = of_float("Cos")
cosh = of_float("Cosh")
exp = of_float("Exp")
exp2 = of_float("Exp2")
expm1 = of_float("Expm1")
floor = of_float("Floor")
log = of_float("Log")
log10 = of_float("Log10")
log1p = of_float("Log1p")
log2 = of_float("Log2")
reciprocal = of_float("Reciprocal")
sin = of_float("Sin")
sinc = of_float("Sinc")
sinh = of_float("Sinh")
sqrt = of_float("Sqrt")
tan = of_float("Tan")
tanh = of_float("Tanh")

add = binary("Add")
equal = binary("Equal")
floor_divide = binary("FloorDivide")
fmax = binary("Fmax")
fmin = binary("Fmin")
fmod = binary("Fmod")
greater = binary("Greater")
greater_equal = binary("GreaterEqual")
less = binary("Less")
less_equal = binary("LessEqual")
maximum = _extreme(_core.maximum, "Maximum")
minimum = _extreme(_core.minimum, "Minimum")
mod = binary("Mod")
multiply = binary("Multiply")
not_equal = binary("NotEqual")
power = binary("Power")
subtract = binary("Subtract")

arctan2 = binary("Arctan2", to_float=True)
divide = true_divide = binary("Divide", to_float=True)
divide_no_nan = binary("DivideNoNan", to_float=True)
heaviside = binary("Heaviside", to_float=True)
hypot = binary("Hypot", to_float=True)
logaddexp = binary("Logaddexp", to_float=True)
logaddexp2 = binary("Logaddexp2", to_float=True)

logical_and = _logical("LogicalAnd")
logical_or = _logical("LogicalOr")
logical_xor = _logical("LogicalXor")

bitwise_and = _bitwise(_core.bitwise_and)
bitwise_or = _bitwise(_core.bitwise_or)
bitwise_xor = _bitwise(_core.bitwise_xor)
left_shift = bitwise_left_shift = _bitwise(_core.left_shift)
right_shift = bitwise_right_shift = _bitwise(_core.right_shift)

conj = conjugate = real = convert_to_tensor
imag = unary("ZerosLike")


def absolute(x: Operand) -> Tensor:
    tensor = convert_to_tensor(x)
    if not dtypes.is_float(tensor.dtype_name):
        return tensor if tensor.dtype_name == "bool" else keras_op("Abs", tensor)
    return keras_op("Abs", tensor) + keras_op("Where", tensor == 0, tensor, 0)  # JAX's slope at 0.


abs = absolute


def isreal(x: Operand) -> Tensor:
    return keras_op("OnesLike", convert_to_tensor(x), dtype="bool")


def bitwise_not(x: Operand) -> Tensor:
    tensor = convert_to_tensor(x)
    return tensor ^ cast(np.invert(np.zeros((), tensor.dtype)), tensor.dtype)


bitwise_invert = bitwise_not


def round(x: Operand, decimals: int = 0) -> Tensor:
    return keras_op("Round", convert_to_tensor(x), decimals=decimals)


def clip(x: Operand, x_min: Operand, x_max: Operand) -> Tensor:
    raised = as_number(x) if x_min is None else maximum(as_number(x), x_min)
    return raised if x_max is None else minimum(raised, x_max)


def nan_to_num(
    x: Operand, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    return keras_op("NanToNum", convert_to_tensor(x), nan=nan, posinf=posinf, neginf=neginf)


def isclose(
    x1: Operand, x2: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    return keras_op("Isclose", *promoted_tensors(x1, x2), rtol=rtol, atol=atol, equal_nan=equal_nan)


def nonzero(x: Operand) -> tuple[Tensor, ...]:
    return nonzero_of(x)


def where(condition: Operand, x1: Operand = None, x2: Operand = None) -> Any:
    if x1 is None and x2 is None:
        return nonzero(condition)
    return keras_op("Where", cast(condition, "bool"), *promoted(x1, x2))


def select(
    condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0
) -> Tensor:
    result: Tensor = default
    for condition, choice in zip(reversed(condlist), reversed(choicelist), strict=True):
        result = where(condition, choice, result)
    return result


def gcd(x1: Operand, x2: Operand) -> Tensor:
    a, b = promoted_tensors(x1, x2)
    zeros = imag(a + b)
    result: Tensor = while_loop(
        lambda _, b: keras_op("Any", b != 0),
        lambda a, b: (where(b != 0, b, a), where(b != 0, a % where(b != 0, b, 1), b)),
        (abs(a) + zeros, abs(b) + zeros),
    )[0]
    return result


def lcm(x1: Operand, x2: Operand) -> Tensor:
    a, b = promoted_tensors(x1, x2)
    return abs(a) // maximum(gcd(a, b), 1) * abs(b)


def ldexp(x1: Operand, x2: Operand) -> Tensor:
    x, exponent = as_float(x1), convert_to_tensor(x2)
    if "int" not in exponent.dtype_name:
        raise TypeError(f"ldexp exponent must be an integer type, and not {exponent.dtype_name}.")
    return cast(cast(x, "float64") * exp2(cast(exponent, "float64")), x.dtype)


def i0(x: Operand) -> Tensor:
    """The mean of exp(x cos t) over a half turn, to which the midpoint rule converges at once."""
    tensor = as_float(x)
    cosines = cast(np.cos((np.arange(128) + 0.5) * np.pi / 128), "float64")
    return cast(keras_op("Mean", exp(tensor[..., None] * cosines), axis=-1), tensor.dtype)


def view(x: Operand, dtype: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    name = tensor.dtype_name if dtype is None else dtypes.name_of(dtype)
    if dtypes.numpy_type(name).itemsize == tensor.dtype.itemsize:
        return Tensor(_core.bitcast(tensor.handle, name))
    values = numbers_for("view with another width", tensor)
    return cast(values.view(dtypes.numpy_type(name)), name)


def _bits(x: Tensor) -> Tensor:
    return view(x, f"int{8 * x.dtype.itemsize}")


def signbit(x: Operand) -> Tensor:
    tensor = as_number(x)
    return (_bits(tensor) if dtypes.is_float(tensor.dtype_name) else tensor) < 0


def nextafter(x1: Operand, x2: Operand) -> Tensor:
    x, target = promoted_tensors(x1, x2, to_float=True)
    # Floats of one sign are in the order of their bits.
    moved = where((x < target) == (x > 0), _bits(x) + 1, _bits(x) - 1)
    tiny = view(_bits(imag(x)) | 1, x.dtype)
    stepped = where(x == 0, where(target < 0, -tiny, tiny), view(moved, x.dtype))
    result: Tensor = where(isnan(x) | isnan(target), np.nan, where(x == target, target, stepped))
    return result


def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Any = None, signature: str | None = None
) -> Any:
    def vmap(function: Callable[..., Any], in_axes: Sequence[int | None]) -> Callable[..., Any]:
        def mapped(*arguments: Any) -> Any:
            varying = {i: x for i, x in enumerate(arguments) if in_axes[i] is not None}
            return vectorized_map(
                lambda one: function(*(one.get(i, x) for i, x in enumerate(arguments))), varying
            )

        return mapped

    return vectorize_impl(pyfunc, vmap, excluded=excluded, signature=signature)
