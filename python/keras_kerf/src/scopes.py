"""The names that ops get in a program, by which profiles and errors tell them apart."""

import inspect
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from keras.src.backend.common import name_scope as common
from kerf import Error, _core

_BETWEEN_USER_AND_OP = ("contextlib", "keras_kerf.", "keras.src.ops.", "keras.src.utils.")


class name_scope(common.name_scope):
    _scope: _core.NameScope | None = None

    def __enter__(self) -> "name_scope":
        super().__enter__()
        if self._pop_on_exit and _core.is_tracing():
            self._scope = _core.NameScope(self.name)
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._scope is not None:
            self._scope.close()
            self._scope = None
        super().__exit__(*exception)


@contextmanager
def at_users_line() -> Iterator[None]:
    """For an op that may fail when the program runs, by which time Python's stack is gone."""
    frame = inspect.currentframe() if _core.is_tracing() else None
    while frame and frame.f_globals.get("__name__", "").startswith(_BETWEEN_USER_AND_OP):
        frame = frame.f_back
    if frame is None or frame.f_globals.get("__name__", "").startswith(("keras.", "keras_hub.")):
        yield  # The layer's name says more than a line of Keras would.
        return
    scope = _core.NameScope(f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}")
    try:
        yield
    finally:
        scope.close()


def device_scope(device_name: Any) -> AbstractContextManager[None]:
    if not isinstance(device_name, str) or device_name.lower() not in ("cpu", "cpu:0"):
        raise Error(f'Kerf has no device {device_name!r}. Give device_name="cpu:0".')
    return nullcontext()
