"""A clock for the changes that make a compiled step out of date."""

import itertools

_ticks = itertools.count(1)
latest = 0


def note() -> int:
    """Returns the time of this one, which no other has."""
    global latest
    latest = time = next(_ticks)
    return time
