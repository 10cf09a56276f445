"""The size of a free axis, which a layer may use as it would an integer."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from kerf import _core

from . import tracing


def _on_number(op: Callable[..., Any], swapped: bool = False) -> Callable[..., Any]:
    def method(self: "Size", *others: Any) -> Any:
        if others and not isinstance(others[0], int | float | np.generic):
            return NotImplemented  # A tensor takes the size itself.
        return op(*others, int(self)) if swapped else op(int(self), *others)

    return method


def _on_integers(
    formula: Callable[["Size", Any], Any], op: Callable[[Any, Any], Any], swapped: bool = False
) -> Callable[["Size", Any], Any]:
    """The formula where the other operand is an integer, and else `op` on the number."""
    fallback = _on_number(op, swapped)

    def method(self: "Size", other: Any) -> Any:
        is_kept = isinstance(other, int | np.integer) and self.is_in_its_trace()
        return formula(self, other) if is_kept else fallback(self, other)

    return method


def _wrap(handle: _core.Size) -> Any:
    return Size(handle) if handle.is_free() else handle.number()


def _floor_divide(x: "Size", y: Any) -> Any:
    divisor = int(y)
    return _wrap(x.handle.floor_divide(divisor)) if divisor > 0 else int(x) // divisor


def _add(x: "Size", y: Any) -> Any:
    return _wrap(x.handle.add(y))


def _multiply(x: "Size", y: Any) -> Any:
    return _wrap(x.handle.multiply(y))


class Size:
    """Sums, products and quotients stay free, and a comparison limits the program to the sizes
    that compare in the same way. Any other use takes the number, and with it a program for each.

    It is no subclass of int, since C code would then read the number unnoticed.
    """

    __slots__ = ("_example", "handle")

    def __init__(self, handle: _core.Size) -> None:
        self.handle = handle
        self._example = handle.example()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For Keras's checks of shapes, which ask isinstance(size, int)."""
        return int

    def is_in_its_trace(self) -> bool:
        return _core.is_tracing() and tracing.made.put_off is None

    def for_kerf(self) -> _core.Size | int:
        return self.handle if self.is_in_its_trace() else int(self)

    def __index__(self) -> int:
        if self.is_in_its_trace():
            return self.handle.number()
        if tracing.made.put_off is not None:
            tracing.made.put_off.append(self.__index__)
        return self._example

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(int(self), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __deepcopy__(self, memo: Any = None) -> "Size":
        return self

    def __repr__(self) -> str:
        return str(int(self)) if self._example >= 0 else "None"  # That depends on values.

    def __format__(self, spec: str) -> str:
        return format(int(self), spec) if spec else repr(self)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> "Size":
        return self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    __copy__ = __ceil__ = __floor__ = __trunc__ = __pos__
    __int__ = tolist = __index__
    __add__ = __radd__ = _on_integers(_add, operator.add)
    __mul__ = _on_integers(_multiply, operator.mul)
    __rmul__ = _on_integers(_multiply, operator.mul, swapped=True)
    __sub__ = _on_integers(lambda x, y: x + y * -1, operator.sub)
    __rsub__ = _on_integers(lambda x, y: -x + y, operator.sub, swapped=True)
    __floordiv__ = _on_integers(_floor_divide, operator.floordiv)
    __mod__ = _on_integers(lambda x, y: x - x // y * int(y), operator.mod)
    __eq__ = _on_integers(lambda x, y: x.handle.equals(y), operator.eq)
    __le__ = _on_integers(lambda x, y: x.handle.is_at_most(y), operator.le)
    __lt__ = _on_integers(lambda x, y: x <= y - 1, operator.lt)
    __gt__ = _on_integers(lambda x, y: not x <= y, operator.gt)
    __ge__ = _on_integers(lambda x, y: not x < y, operator.ge)
    __hash__ = _on_number(hash)
    __float__ = _on_number(float)
    __round__ = _on_number(round)
    __truediv__ = _on_number(operator.truediv)
    __rtruediv__ = _on_number(operator.truediv, swapped=True)
    __rfloordiv__ = _on_number(operator.floordiv, swapped=True)
    __rmod__ = _on_number(operator.mod, swapped=True)
    __pow__ = _on_number(operator.pow)
    __rpow__ = _on_number(operator.pow, swapped=True)


def is_free(size: object) -> bool:
    return type(size) is Size


def example_of(size: Any) -> int:
    """What it is in the call that is being traced. For no use that the program depends on."""
    return int(size._example if is_free(size) else size)
