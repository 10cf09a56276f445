"""The kinds of data that Keras takes, as a tuple of arrays or a function that gives such tuples."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from . import _core
from ._core import Error, next_seed
from ._sparse import SparseBatches, holds_sparse, is_sparse
from ._tables import named_inputs

Batch: TypeAlias = tuple[Any, Any, Any]
Source: TypeAlias = Batch | Callable[[], Batch | None]


def as_batch(item: Any, is_labelled: bool = True) -> Batch:
    """From x, (x,), (x, y) or (x, y, sample_weight). PyTorch's loaders give lists instead."""
    is_pair = isinstance(item, list) and is_labelled
    parts = tuple(item) if isinstance(item, tuple) or is_pair else (item,)
    if not 1 <= len(parts) <= 3:
        raise Error(f"A batch is x, (x, y) or (x, y, sample_weight), but has {len(parts)} parts.")
    x, y, sample_weight = (*parts, None, None)[:3]
    return (x, y, sample_weight) if is_labelled else (x, None, None)


def _is_arrays(x: Any) -> bool:
    has_batches = isinstance(x, Iterable) or _is_numbered(x)
    is_array = hasattr(x, "__array__") or is_sparse(x)
    return isinstance(x, list | tuple | Mapping) or is_array or not has_batches


def _is_numbered(x: Any) -> bool:
    """Whether it is like Keras's PyDataset."""
    return hasattr(x, "__getitem__") and hasattr(x, "on_epoch_end")


def count_batches(x: Any) -> int | None:
    """Of a PyDataset that has an end, or of sparse matrices."""
    if isinstance(x, SparseBatches):
        return len(x)
    if not _is_numbered(x):
        return None
    return x.num_batches if hasattr(x, "num_batches") else len(x)


def _numbered_pass(dataset: Any, shuffle: bool) -> Iterator[Any]:
    count = count_batches(dataset)
    if hasattr(dataset, "on_epoch_begin"):
        dataset.on_epoch_begin()
    order: Iterable[int] = itertools.count() if count is None else range(count)
    if shuffle and count:
        order = random.Random(next_seed()).sample(range(count), count)
    yield from (dataset[number] for number in order)
    dataset.on_epoch_end()


def _passes(
    model: _core.Model, batches: Any, shuffle: bool, is_labelled: bool, steps: int | None
) -> Iterator[Batch | None]:
    is_labelled_list = is_labelled or type(batches).__name__ == "DataLoader"
    while True:
        is_empty = True
        items = _numbered_pass(batches, shuffle) if _is_numbered(batches) else batches
        for item in itertools.islice(items, steps):
            is_empty = False
            x, y, sample_weight = as_batch(item, is_labelled_list)
            yield named_inputs(model, x), y, sample_weight
        if is_empty:
            raise Error(
                "The data has run out of batches. A generator must go on for all the epochs, with "
                "steps_per_epoch; or give something that can be iterated again."
            )
        yield None


def as_source(
    model: _core.Model,
    batch_size: int,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    shuffle: bool = False,
    is_labelled: bool = True,
    steps: int | None = None,
    trains: bool = False,
) -> Source:
    """Batches begin anew after `steps` of them."""
    if x is None:
        raise Error("There is no data: x is None.")
    if _is_arrays(x):
        parts = named_inputs(model, x, adopts=trains), y, sample_weight
        if not holds_sparse(*parts):
            return parts
        x, y, sample_weight = SparseBatches(parts, batch_size, shuffle), None, None
    for name, value in ("y", y), ("sample_weight", sample_weight):
        if value is not None:
            raise Error(f"A {type(x).__name__} gives whole batches, so leave {name} out.")
    return _passes(model, x, shuffle, is_labelled, steps).__next__
