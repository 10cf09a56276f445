"""SciPy's sparse matrices, made dense a batch at a time."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ._core import Error, next_seed


def is_sparse(x: Any) -> bool:
    return hasattr(x, "toarray") and hasattr(x, "tocsr")


def _is_nest(x: Any) -> bool:
    """[a, b] is two arrays, where [1, 2] and [[1], [2]] are one."""
    first = x
    while isinstance(first, list | tuple) and first:
        first = first[0]
    return first is not x and not np.isscalar(first)


def holds_sparse(*nests: Any) -> bool:
    return any(
        holds_sparse(*nest.values())
        if isinstance(nest, Mapping)
        else (holds_sparse(*nest) if _is_nest(nest) else is_sparse(nest))
        for nest in nests
    )


def _map(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, Mapping):
        return {key: _map(function, item) for key, item in nest.items()}
    if _is_nest(nest):
        return [_map(function, item) for item in nest]
    return None if nest is None else function(nest)


class SparseBatches:
    """Of x, y and sample weights, some of which are sparse. It can be iterated again and again."""

    def __init__(self, parts: tuple[Any, ...], batch_size: int, shuffle: bool) -> None:
        if batch_size < 1:
            raise Error(f"batch_size must be positive, not {batch_size}.")
        counts: set[int] = set()

        def prepare(array: Any) -> Any:
            array = array.tocsr() if is_sparse(array) else np.asarray(array)
            counts.add(array.shape[0] if array.shape else 0)
            return array

        self._parts = [_map(prepare, part) for part in parts]
        if len(counts) > 1:
            raise Error(f"The arrays have different numbers of samples: {sorted(counts)}.")
        self._rows = np.arange(counts.pop())
        self._batch_size, self._shuffle = batch_size, shuffle

    def hold_out(self, fraction: float, batch_size: int) -> "SparseBatches":
        """Takes the last samples away, and returns them."""
        kept = int(len(self._rows) * (1 - fraction))
        if not 0 < kept < len(self._rows):
            raise Error(f"A validation_split of {fraction} leaves no samples on one side.")
        rest, self._rows = self._rows[kept:], self._rows[:kept]
        return SparseBatches(self._take(rest), batch_size, shuffle=False)

    def __len__(self) -> int:
        return -(-len(self._rows) // self._batch_size)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        rows = self._rows
        if self._shuffle:
            rows = np.random.default_rng(next_seed()).permutation(rows)
        for start in range(0, len(rows), self._batch_size):
            yield self._take(rows[start : start + self._batch_size])

    def _take(self, rows: np.ndarray) -> tuple[Any, ...]:
        return tuple(_map(lambda array: array[rows], part) for part in self._parts)
