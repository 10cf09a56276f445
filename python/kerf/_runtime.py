"""The options with which the Keras backend compiles."""

from typing import Any

from . import _core
from ._options import as_json

current = "{}"


def configure(**options: Any) -> None:
    """Sets the options of the steps that are compiled from now on, in place of any earlier ones.

    They are the fields of C++'s `RuntimeOptions`, such as `threads` and `check_finite`.
    """
    global current
    _core.Programs(text := as_json(**options))  # It refuses what it does not know.
    current = text
