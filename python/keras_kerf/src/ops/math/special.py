"""Special functions, and other formulas of floats."""

import math
from collections.abc import Sequence

import numpy as np
from kerf import Error

from ...operands import Operand, as_float, cast, promoted_tensors
from ...tensor import Tensor
from ...tracing import in_trace
from .. import numpy as knp
from ..control_flow import while_loop
from ..numpy.elementwise import of_float
from ..numpy.reductions import reduction

erf = of_float("Erf")
erfc = of_float("Erfc")
rsqrt = of_float("Rsqrt")
logsumexp = reduction("Logsumexp", as_float)

# M. Giles, "Approximating the erfinv function", 2010. The highest power comes first.
# fmt: off
_CENTRE = (2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 2.1858087e-04,
           -1.25372503e-03, -4.17768164e-03, 0.246640727, 1.50140941)
_TAILS = (-2.00214257e-04, 1.00950558e-04, 1.34934322e-03, -3.67342844e-03, 5.73950773e-03,
          -7.6224613e-03, 9.43887047e-03, 1.00167406, 2.83297682)
# fmt: on


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    y = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        y = y * x + coefficient
    return y


def erfinv(x: Operand) -> Tensor:
    given = as_float(x)

    def formula() -> Tensor:
        p = cast(given, "float64" if given.dtype_name == "float64" else "float32")
        w = -knp.log((1 - p) * (1 + p))
        tail = _polynomial(_TAILS, knp.sqrt(knp.clip(w, 5, 17)) - 3)
        y = p * knp.where(w < 5, _polynomial(_CENTRE, w - 2.5), tail)
        if given.dtype_name == "float64":
            for _ in range(5):  # Newton's method on log erfc, which is nearly a parabola.
                rest = erfc(abs(y))
                slope = 2 / math.sqrt(math.pi) * knp.exp(-y * y) / rest
                y += knp.sign(p) * (knp.log(rest) - knp.log1p(-abs(p))) / slope
        ends = knp.select([p == 1, p == -1], [np.inf, -np.inf], np.nan)
        return cast(knp.where(abs(p) < 1, y, ends), given.dtype)

    return in_trace(formula)


def _log_gamma(a: Tensor) -> Tensor:
    """Of positive float64: Stirling's series, after a shift to where it is exact."""
    z = a + 16
    series = _polynomial((1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12), 1 / (z * z)) / z
    shift = knp.sum(knp.log(a[..., None] + knp.arange(16, dtype="float64")), -1)
    return (z - 0.5) * knp.log(z) - z + math.log(2 * math.pi) / 2 + series - shift


def gammainc(x1: Operand, x2: Operand) -> Tensor:
    """The sum over n of x ** (a + n) * exp(-x) / gamma(a + n + 1)."""
    given = promoted_tensors(x1, x2, to_float=True)

    def formula() -> Tensor:
        a, x = (cast(value, "float64") for value in given)
        first = knp.exp(a * knp.log(x) - x - _log_gamma(a + 1))
        _, _, total = while_loop(
            lambda _, term, total: knp.any(term > 1e-17 * total),
            lambda n, term, total: (n + 1, term * x / (a + n), total + term * x / (a + n)),
            (knp.ones((), "float64"), first, first),
        )
        is_far_past_peak = (x > a) & ((first < 1e-300) | knp.isinf(x))
        return cast(knp.where(is_far_past_peak, 1, total), given[0].dtype)

    return in_trace(formula)


def logdet(x: Operand) -> Tensor:
    return knp.slogdet(x)[1]


def cdist(x: Operand, y: Operand) -> Tensor:
    a, b = promoted_tensors(x, y, to_float=True)
    if a.ndim < 2 or b.ndim < 2:
        raise Error(f"`cdist` inputs must have rank >= 2, but got {a.shape} and {b.shape}.")
    if a.shape[-1] != b.shape[-1]:
        raise Error(f"Last dimension of inputs to `cdist` must match: {a.shape}, {b.shape}.")
    return knp.sqrt(knp.sum(knp.square(a[..., :, None, :] - b[..., None, :, :]), -1))
