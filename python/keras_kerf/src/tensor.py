"""The tensor that users hold: one of Kerf's, with the manners of a NumPy array."""

import math
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras.src import backend
from keras.src.backend.common.keras_tensor import KerasTensor
from kerf import Error, _core

from . import dtypes, tracing
from .size import Size


def _unary(name: str) -> Callable[..., "Tensor"]:
    def method(self: "Tensor", *arguments: Any, **keywords: Any) -> "Tensor":
        result: Tensor = getattr(backend.ops.numpy, name)(self, *arguments, **keywords)
        return result

    return method


def _binary(name: str, swapped: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def method(self: "Tensor", other: Any) -> Any:
        if other is None or isinstance(other, KerasTensor | str):
            return NotImplemented
        op = getattr(backend.ops.numpy, name)
        return op(other, self) if swapped else op(self, other)

    return method


def _both_ways(name: str) -> tuple[Callable[["Tensor", Any], "Tensor"], ...]:
    return _binary(name), _binary(name, swapped=True)


class Tensor:
    """It never changes. In a trace it stands for numbers that are computed later."""

    __array_priority__ = 100  # So that `array * tensor` comes here.

    def __init__(self, handle: _core.Tensor) -> None:
        self.handle = handle
        self.shape = handle.shape(Size)
        self.dtype_name = handle.dtype()
        if tracing.made.tensors is not None:
            tracing.made.tensors.append(weakref.ref(self))

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtypes.numpy_type(self.dtype_name)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "Tensor":
        return self.transpose()

    def known(self) -> np.ndarray | None:
        """The numbers, not to be written to, or None if they depend on a program's inputs."""
        values = self.handle.numpy()
        return None if values is None else values.astype(self.dtype, copy=False)

    def _values(self) -> np.ndarray:
        if (values := self.known()) is None:
            raise Error(
                f"Python asked for the numbers of {self!r}, which are not known until the compiled "
                "step runs. Use keras.ops, such as ops.cond for an `if`, or pass run_eagerly=True "
                "to compile()."
            )
        return values

    def numpy(self) -> np.ndarray:
        return self._values().copy()

    def item(self) -> Any:
        return self._values().item()

    def tolist(self) -> Any:
        return self._values().tolist()

    def astype(self, dtype: Any) -> "Tensor":
        result: Tensor = backend.ops.cast(self, dtype)
        return result

    def reshape(self, *shape: Any) -> "Tensor":
        return _unary("reshape")(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> "Tensor":
        return _unary("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    flatten = ravel = _unary("ravel")
    squeeze = _unary("squeeze")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        view = self._values().view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)  # A copy, since the consumer may write to it.

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return backend.ops.convert_to_tensor, (self.numpy(), self.dtype_name)

    def __repr__(self) -> str:
        values = None if _core.is_tracing() else self.known()
        if values is None:
            return f"Tensor(shape={self.shape}, dtype={self.dtype_name})"
        text = np.array2string(values, separator=", ", prefix="Tensor(")
        return f"Tensor({text}, dtype={self.dtype_name})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __bool__(self) -> bool:
        return bool(self._values())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self._values())

    def __index__(self) -> int:
        return operator.index(self._values())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar tensor has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> "Tensor":
        result: Tensor = backend.ops.get_item(self, key)
        return result

    def __pos__(self) -> "Tensor":
        return self

    def __round__(self, ndigits: int | None = None) -> "Tensor":
        return _unary("round")(self, ndigits or 0)

    __neg__ = _unary("negative")
    __abs__ = _unary("absolute")
    __invert__ = _unary("bitwise_not")
    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("mod")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("left_shift")
    __rshift__, __rrshift__ = _both_ways("right_shift")
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")
    __eq__ = _binary("equal")  # type: ignore[assignment]
    __ne__ = _binary("not_equal")  # type: ignore[assignment]
