"""From what users pass to an op, to what Kerf's table of ops takes, and back."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import optree
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.backend.common.variables import Variable
from kerf import Error, _core

from . import dtypes
from .size import is_free
from .tensor import Tensor

Operand: TypeAlias = Any  # Whatever convert_to_tensor takes.
Axes: TypeAlias = int | Sequence[int] | None
Handles: TypeAlias = list[_core.Tensor]


def is_number(x: object) -> bool:
    return isinstance(x, int | float)


def is_tensor(x: object) -> bool:
    return isinstance(x, Tensor)


def _holds_tensors(x: object) -> bool:
    if isinstance(x, list | tuple):
        return any(_holds_tensors(item) for item in x if type(item) not in (int, float))
    return isinstance(x, Tensor | Variable) or is_free(x)


def as_array(x: Any) -> np.ndarray:
    if x is None or isinstance(x, KerasTensor):
        raise Error(f"{x!r} has no numbers, so it cannot be converted to a tensor.")
    is_only_dlpack = hasattr(x, "__dlpack__") and not hasattr(x, "__array__")
    array = np.from_dlpack(x) if is_only_dlpack else np.asarray(x)
    is_other = array.dtype.kind == "O" and not all(isinstance(a, str | bytes) for a in array.flat)
    if is_other or array.dtype.kind == "c":
        raise Error(
            f"Kerf has no tensors of the type {array.dtype}. Use real numbers, booleans or text, "
            "and keep the two parts of a complex number apart."
        )
    return array


def convert_to_tensor(
    x: Operand, dtype: Any = None, sparse: bool | None = None, ragged: bool | None = None
) -> Tensor:
    if sparse or ragged:
        raise Error(f"Kerf does not implement {'sparse' if sparse else 'ragged'}=True.")
    if isinstance(x, Variable):
        x = x.value
    elif is_free(x):
        x = keras_op("Cast", x, dtype=dtypes.name_of(dtype or "int32"))
    elif not isinstance(x, Tensor) and _holds_tensors(x):
        x = keras_op("Stack", *promoted_tensors(*x))
    name = None if dtype is None else dtypes.name_of(dtype)
    if isinstance(x, Tensor):
        return x if name in (None, x.dtype_name) else keras_op("Cast", x, dtype=name)
    array = as_array(x)
    name = name or dtypes.implied_type(array)
    return Tensor(_core.Tensor.copy_of(array.astype(dtypes.numpy_type(name), copy=False)))


def cast(x: Operand, dtype: Any) -> Tensor:
    return convert_to_tensor(x, dtype)


def convert_to_numpy(x: Operand) -> np.ndarray:
    return np.array(x)


def as_float(x: Operand) -> Tensor:
    tensor = convert_to_tensor(x)
    return cast(tensor, dtypes.float_type(tensor.dtype_name))


def promoted(*operands: Operand, to_float: bool = False) -> list[Any]:
    """The operands in their common type. Numbers stay numbers, if there is a tensor to meet."""
    xs = [x if is_number(x) else convert_to_tensor(x) for x in operands]
    name = dtypes.result_type(*map(_kind, xs))
    name = dtypes.float_type(name) if to_float else name
    has_tensor = any(map(is_tensor, xs))
    return [x if has_tensor and is_number(x) else cast(x, name) for x in xs]


def promoted_tensors(*operands: Operand, to_float: bool = False) -> list[Tensor]:
    xs = promoted(*operands, to_float=to_float)
    name = next(filter(is_tensor, xs)).dtype_name
    return [cast(x, name) for x in xs]


def _kind(x: Any) -> str | type:
    if isinstance(x, Tensor):
        return x.dtype_name
    return "bool" if isinstance(x, bool) else int if isinstance(x, int) else float


def known(x: Operand) -> np.ndarray | None:
    return convert_to_tensor(x).known() if _holds_tensors(x) else np.asarray(x)


def numbers_for(op: str, x: Operand) -> np.ndarray:
    """For an op that NumPy computes, or whose result's shape depends on numbers."""
    numbers = optree.tree_map(lambda leaf: int(leaf) if is_free(leaf) else leaf, x)
    if (values := convert_to_tensor(numbers).known()) is None:
        raise Error(
            f"Kerf cannot compile {op}, which needs the numbers of its argument. Call it outside "
            "the step, or pass run_eagerly=True to compile()."
        )
    return values


def sizes(shape: Any) -> tuple[int, ...]:
    """A shape or a list of axes, of which one alone may be a bare number."""
    is_bare = isinstance(shape, int) or getattr(shape, "ndim", 1) == 0
    return tuple(n if is_free(n) else operator.index(n) for n in ([shape] if is_bare else shape))


def broadcast(x: Operand, shape: Any) -> Tensor:
    tensor, wanted = convert_to_tensor(x), sizes(shape)
    if any(map(is_free, wanted)):
        return Tensor(_core.broadcast_to(tensor.handle, wanted))
    return keras_op("BroadcastTo", tensor, shape=wanted)


def nonzero_of(x: Operand) -> tuple[Tensor, ...]:
    tensor = convert_to_tensor(x)
    if (values := tensor.known()) is None:
        return tuple(tensors_of(_core.nonzero(tensor.handle)))
    return tuple(map(convert_to_tensor, np.nonzero(values)))


def handle_of(x: Operand) -> _core.Tensor:
    return _core.Tensor.number(x) if is_number(x) else convert_to_tensor(x).handle


def handles_of(xs: Iterable[Operand]) -> Handles:
    return [handle_of(x) for x in xs]


def optional_handle(x: Operand) -> _core.Tensor | None:
    return None if x is None else handle_of(x)


def tensors_of(handles: Iterable[_core.Tensor]) -> list[Tensor]:
    return [Tensor(handle) for handle in handles]


def keras_op(name: str, *operands: Operand, **settings: Any) -> Tensor:
    """Calls the op that has this class in Keras. A setting that is computed must be a handle."""
    return Tensor(_core.keras_op(name, handles_of(operands), settings))


def keras_op_list(name: str, *operands: Operand, **settings: Any) -> list[Tensor]:
    return tensors_of(_core.keras_op(name, handles_of(operands), settings))


def flatten(structure: Any) -> tuple[list[Any], optree.PyTreeSpec]:
    """As keras.tree does, except that None is part of the structure and no leaf."""
    leaves, layout = optree.tree_flatten(structure, namespace="keras")
    return leaves, layout


def unknown_like(x: Tensor) -> Tensor:
    return Tensor(_core.unknown(x.shape, x.dtype_name))
