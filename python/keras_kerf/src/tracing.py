"""How Python enters and leaves Kerf's traces."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

from kerf import _core

Result = TypeVar("Result")


class Holder(Protocol):
    handle: _core.Tensor


class _Made(threading.local):
    """The tensors of the eager trace that is under way."""

    tensors: list[weakref.ref[Holder]] | None = None
    # While a trace is set aside: what is to be done in it afterwards.
    put_off: list[Callable[[], object]] | None = None


made = _Made()


@contextmanager
def _recording(tensors: list[weakref.ref[Holder]] | None) -> Iterator[None]:
    outer, made.tensors = made.tensors, tensors
    try:
        yield
    finally:
        made.tensors = outer


@contextmanager
def temporaries() -> Iterator[None]:
    """For tensors that have no value afterwards, such as those of a loop's body."""
    with _recording(None):
        yield


def in_trace(work: Callable[[], Result]) -> Result:
    """Adds `work` to the current trace, or if there is none runs it as one op.

    Every tensor that outlives it gets its value, be it a result, a mask or a layer's loss.
    """
    if _core.is_tracing():
        return work()
    results: list[Result] = []
    survivors: list[Holder] = []

    def formula(_: list[_core.Tensor]) -> list[_core.Tensor]:
        tensors: list[weakref.ref[Holder]] = []
        with _recording(tensors):
            results.append(work())
        survivors.extend(x for reference in tensors if (x := reference()) is not None)
        return [x.handle for x in survivors]

    for handle, x in zip(_core.as_one_op(formula), survivors, strict=True):
        x.handle = handle
    return results[0]


def _through(enter: Callable[[Callable[[], None]], None], work: Callable[[], Result]) -> Result:
    results: list[Result] = []
    with temporaries():
        enter(lambda: results.append(work()))
    return results[0]


def outside_trace(work: Callable[[], Result]) -> Result:
    """Does `work` now, even in the middle of a trace."""
    if not _core.is_tracing():
        return work()
    put_off: list[Callable[[], object]] = []
    outer, made.put_off = made.put_off, put_off
    try:
        return _through(_core.outside_trace, work)
    finally:
        made.put_off = outer
        for action in put_off:
            action()


def rehearse(work: Callable[[], Result]) -> Result:
    """Traces `work` for the shapes that it finds, and runs none of it."""
    return _through(_core.rehearse, work)
