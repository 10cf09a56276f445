"""Keras's variable, kept in one of Kerf's so that a compiled step updates it in place."""

from typing import Any

from keras.src.backend.common import variables
from keras.src.backend.common.stateless_scope import get_stateless_scope
from keras.src.backend.common.symbolic_scope import in_symbolic_scope
from kerf import _core

from . import changes
from .operands import Operand, convert_to_tensor, numbers_for
from .tensor import Tensor
from .tracing import outside_trace


class Variable(variables.Variable):
    handle: _core.Variable | None = None  # A stateless scope puts off making it.
    made_at = 0

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self.made_at = changes.note()
        super().__init__(*arguments, **keywords)

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = bool(value)
        if self.handle is not None:
            self.handle.set_trainable(self._trainable)
        changes.note()

    @property
    def value(self) -> Tensor:
        result: Tensor = self._maybe_autocast(self.stored())
        return result

    def stored(self) -> Tensor:
        """The value in the variable's own type, whatever a layer computes in."""
        scope = get_stateless_scope()
        value: Tensor | None = None if scope is None else scope.get_current_value(self)
        if value is not None:
            return value
        if (value := self._value) is not None:
            return value
        if in_symbolic_scope() and _core.is_tracing():
            return Tensor(_core.unknown(self._shape, self._dtype))
        return convert_to_tensor(self._initializer(self._shape, dtype=self._dtype))

    @property
    def _value(self) -> Tensor | None:
        return None if self.handle is None else Tensor(self.handle.read())

    @_value.setter
    def _value(self, value: Operand) -> None:
        if value is None:
            self.handle = None
        else:
            self._direct_assign(convert_to_tensor(value, self._dtype))

    def _initialize(self, value: Tensor) -> None:
        initial = numbers_for("a new variable", value) if _core.is_tracing() else value
        self.handle = outside_trace(
            lambda: _core.Variable.holding(self.path, self._convert_to_tensor(initial).handle)
        )
        self.handle.set_trainable(self._trainable)

    def _initialize_with_initializer(self, initializer: Any) -> None:
        outside_trace(lambda: variables.Variable._initialize_with_initializer(self, initializer))

    def _direct_assign(self, value: Tensor) -> None:
        if self.handle is None:
            self._initialize(value)
        else:
            self.handle.assign(value.handle)

    def _convert_to_tensor(self, value: Operand, dtype: Any = None) -> Tensor:
        return convert_to_tensor(value, dtype or getattr(self, "_dtype", None))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"handle": self._value}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, handle=None, made_at=changes.note())
        self._value = state["handle"]
