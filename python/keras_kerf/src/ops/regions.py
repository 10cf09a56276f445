"""What goes in and out of a branch or a loop's body.

Kerf carries its own variables through those. In a stateless scope an assignment is only noted in
a Python dict, where it must not stay: it is found by a dry run, and carried as one more value.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from keras.src.backend.common.stateless_scope import (
    StatelessScope,
    get_stateless_scope,
    in_stateless_scope,
)
from kerf import Error

from ..operands import (
    Handles,
    cast,
    convert_to_tensor,
    flatten,
    handles_of,
    is_number,
    promoted_tensors,
    tensors_of,
    unknown_like,
)
from ..tensor import Tensor
from ..tracing import temporaries
from ..variable import Variable


class Scratch(StatelessScope):
    """Variables read as they do outside it, and what is assigned to them goes no further."""

    def __init__(self) -> None:
        super().__init__()
        outer = get_stateless_scope()
        self.state_mapping = {} if outer is None else dict(outer.state_mapping)
        self.assigned: dict[int, Variable] = {}

    def add_update(self, update: tuple[Variable, Tensor]) -> None:
        super().add_update(update)
        self.assigned[id(update[0])] = update[0]


class Updates:
    """The variables that some functions assign in the current stateless scope."""

    def __init__(self, *functions: Callable[[], object]) -> None:
        self._variables: list[Variable] = []
        if in_stateless_scope():
            with temporaries(), Scratch() as scope:
                for function in functions:
                    function()
            self._variables = list(scope.assigned.values())

    def values(self) -> Handles:
        return [variable.stored().handle for variable in self._variables]

    def take_from(self, handles: Handles) -> Handles:
        """Assigns the first ones, and gives the rest."""
        for variable, handle in zip(self._variables, handles):
            variable.assign(Tensor(handle))
        return handles[len(self._variables) :]

    @contextmanager
    def region(self) -> Iterator[None]:
        with temporaries():
            if in_stateless_scope():
                with Scratch():
                    yield
            else:
                yield


class Carry:
    """The state of a loop, as a flat list."""

    def __init__(self, initial: Any, advance: Callable[[Any], Any]) -> None:
        leaves, self._structure = flatten(initial)
        self._initial = [convert_to_tensor(x) for x in leaves]
        if any(map(is_number, leaves)):  # A sum that starts at 0 has the type of its terms.
            with temporaries(), Scratch():
                later = self._leaves(advance(self._unknown()))
                types = [promoted_tensors(*pair)[0].dtype for pair in zip(leaves, later)]
            self._initial = [
                cast(x, dtype if is_number(x) else None) for x, dtype in zip(leaves, types)
            ]
        self.updates = Updates(lambda: advance(self._unknown()))
        self.initial = self.updates.values() + handles_of(self._initial)

    def _unknown(self) -> Any:
        return self._structure.unflatten(map(unknown_like, self._initial))

    def _leaves(self, state: Any) -> Sequence[Any]:
        leaves, structure = flatten(state)
        if len(leaves) != len(self._initial):
            raise Error(f"A loop's state begins as {self._structure}, but becomes {structure}.")
        return leaves

    def pack(self, state: Any) -> Handles:
        return self.updates.values() + handles_of(self._leaves(state))

    def unpack(self, handles: Handles) -> Any:
        own = self.updates.take_from(handles[: len(self.initial)])
        return self._structure.unflatten(tensors_of(own))
