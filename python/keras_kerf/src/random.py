"""Random tensors. Each is a function of a seed and a counter, which Keras keeps in a variable."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from keras.src.random.seed_generator import SeedGenerator as SeedGenerator
from keras.src.random.seed_generator import draw_seed
from keras.src.random.seed_generator import make_default_seed as make_default_seed
from kerf import _core

from . import dtypes
from .operands import Operand, as_float, cast, convert_to_tensor, sizes
from .ops import numpy as knp
from .ops.control_flow import while_loop
from .ops.math.special import erfinv
from .tensor import Tensor
from .tracing import in_trace

_STEP = 2.0**-24  # Between the numbers that Kerf draws.


def seed_dtype() -> str:
    return "int64"


class _Stream:
    """One draw's state, from which it takes as many independent tensors as it needs."""

    def __init__(self, state: Tensor, shape: Any) -> None:
        self.state = state
        self.shape = sizes(shape)

    def unit(self) -> Tensor:
        """In [0, 1)."""
        drawn = Tensor(_core.uniform(self.state.handle, self.shape, "float32"))
        self.state += cast([0, 1 << 40], "int64")  # Further than Keras's counter gets.
        return drawn

    def normal(self, bound: float = math.inf) -> Tensor:
        return math.sqrt(2) * erfinv((2 * self.unit() - 1 + _STEP) * math.erf(bound / math.sqrt(2)))

    def until(self, is_done: Callable[..., Tensor], step: Callable[..., Any], start: Any) -> Any:
        def body(state: Tensor, values: Any) -> tuple[Tensor, Any]:
            inner = _Stream(state, self.shape)
            later = step(inner, *values)
            return inner.state, later

        self.state, values = while_loop(
            lambda _, values: ~knp.all(is_done(*values)), body, (self.state, start)
        )
        return values

    def log_gamma(self, alpha: Operand) -> Tensor:
        """Marsaglia and Tsang's method. A small alpha gives numbers that only a log can hold."""
        a = knp.broadcast_to(cast(alpha, "float64"), self.shape)
        d = knp.where(a < 1, a + 1, a) - 1 / 3

        def propose(stream: _Stream, value: Tensor, is_done: Tensor) -> tuple[Tensor, Tensor]:
            x = cast(stream.normal(), "float64")
            v = (1 + x / knp.sqrt(9 * d)) ** 3
            is_good = knp.log(stream.unit()) < x * x / 2 + d * (1 - v + knp.log(v))
            return knp.where(is_done, value, d * v), is_done | is_good

        is_hopeless = ~((a > 0) & knp.isfinite(a))
        value, _ = self.until(lambda _, done: done, propose, (a * 0, is_hopeless))
        shrinkage: Tensor = knp.where(a < 1, knp.log1p(-self.unit()) / a, 0)
        return knp.log(value) + shrinkage

    def beta(self, alpha: Operand, beta: Operand) -> Tensor:
        return 1 / (1 + knp.exp(-self.log_gamma(alpha) + self.log_gamma(beta)))


def _draw(shape: Any, dtype: Any, seed: Any, formula: Callable[[_Stream], Operand]) -> Tensor:
    state = cast(seed if isinstance(seed, Tensor) else draw_seed(seed), "int64")
    return in_trace(lambda: cast(formula(_Stream(state, shape)), dtypes.name_of(dtype)))


def _widened(x: Tensor, dtype: Any) -> Tensor:
    return cast(x, dtypes.result_type(x.dtype_name, dtypes.name_of(dtype)))


def uniform(
    shape: Any, minval: Operand = 0.0, maxval: Operand = 1.0, dtype: Any = None, seed: Any = None
) -> Tensor:
    def formula(stream: _Stream) -> Operand:
        name = dtypes.name_of(dtype)
        x = cast(_widened(stream.unit(), name) * (maxval - minval) + minval, name)
        return knp.where(x == cast(maxval, name), cast(minval, name), x)  # Rounding reached it.

    return _draw(shape, dtype, seed, formula)


def normal(
    shape: Any, mean: Operand = 0.0, stddev: Operand = 1.0, dtype: Any = None, seed: Any = None
) -> Tensor:
    return _draw(shape, dtype, seed, lambda s: _widened(s.normal(), dtype) * stddev + mean)


def truncated_normal(
    shape: Any, mean: Operand = 0.0, stddev: Operand = 1.0, dtype: Any = None, seed: Any = None
) -> Tensor:
    return _draw(shape, dtype, seed, lambda s: _widened(s.normal(2), dtype) * stddev + mean)


def randint(
    shape: Any, minval: Operand, maxval: Operand, dtype: Any = "int32", seed: Any = None
) -> Tensor:
    def formula(stream: _Stream) -> Tensor:
        fine = cast(stream.unit(), "float64") + cast(stream.unit(), "float64") * _STEP
        low = cast(minval, "int64")
        return low + cast(fine * (cast(maxval, "int64") - low), "int64")

    return _draw(shape, dtype, seed, formula)


def categorical(
    logits: Operand, num_samples: int, dtype: Any = "int32", seed: Any = None
) -> Tensor:
    scores = as_float(logits)

    def with_gumbel_noise(stream: _Stream) -> Tensor:
        return knp.argmax(scores[:, None] - knp.log(-knp.log(stream.unit() + _STEP / 4)), -1)

    return _draw((scores.shape[0], num_samples, scores.shape[1]), dtype, seed, with_gumbel_noise)


def dropout(
    inputs: Operand,
    rate: Operand,
    noise_shape: Sequence[int | None] | None = None,
    seed: Any = None,
) -> Tensor:
    x = convert_to_tensor(inputs)
    if isinstance(rate, int | float) and rate in (0, 1):
        return knp.zeros_like(x) if rate else x
    given = x.shape if noise_shape is None else noise_shape
    shape = [x.shape[i - len(given)] if n is None else n for i, n in enumerate(given)]
    dtype = dtypes.float_type(x.dtype_name)
    return _draw(shape, dtype, seed, lambda s: knp.where(s.unit() >= rate, x / (1 - rate), 0))


def shuffle(x: Operand, axis: int = 0, seed: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    keys = randint(tensor.shape[axis], 0, 1 << 48, "int64", seed)
    return knp.take(tensor, knp.argsort(keys), axis)


def gamma(shape: Any, alpha: Operand, dtype: Any = None, seed: Any = None) -> Tensor:
    return _draw(shape, dtype, seed, lambda stream: knp.exp(stream.log_gamma(alpha)))


def beta(shape: Any, alpha: Operand, beta: Operand, dtype: Any = None, seed: Any = None) -> Tensor:
    return _draw(shape, dtype, seed, lambda stream: stream.beta(alpha, beta))


def binomial(
    shape: Any, counts: Operand, probabilities: Operand, dtype: Any = None, seed: Any = None
) -> Tensor:
    # Of n uniform numbers, how many are below p? The middle one, a beta variate, settles half.
    def halve(stream: _Stream, n: Tensor, p: Tensor, below: Tensor) -> tuple[Tensor, ...]:
        rank = (n + 1) // 2
        middle = stream.beta(rank, n + 1 - rank)
        is_below = (n > 0) & (middle < p)
        return (
            knp.where(is_below, n - rank, knp.maximum(rank - 1, 0)),
            knp.where(is_below, (p - middle) / (1 - middle), p / middle),
            knp.where(is_below, below + rank, below),
        )

    def formula(stream: _Stream) -> Operand:
        n = knp.broadcast_to(cast(counts, "int64"), stream.shape)
        p = knp.broadcast_to(cast(probabilities, "float64"), stream.shape)
        return stream.until(lambda n, *_: n <= 0, halve, (n, p, n * 0))[2]

    return _draw(shape, dtype, seed, formula)
