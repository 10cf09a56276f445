"""A series of calls with a state of its own."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from . import _core

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Stream:
    """Within `run`, a variable that is assigned becomes a copy that belongs to the stream.

    That may be a recurrent layer's memory or a conversation's cache. Weights stay shared.
    """

    def __init__(self) -> None:
        self._core = _core.Stream()

    def run(
        self,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Calls the function in this stream, on the caller's thread."""
        return self._core.run(lambda: function(*args, **kwargs))

    def reset(self) -> None:
        """Drops its copies, so that it starts again from the variables' own values."""
        self._core.reset()
