"""Kerf compiles Keras models for the CPU, to train them and to run them.

`import kerf.keras` makes it the backend of Keras. With no Keras, `kerf.load` opens a file.
"""

from . import _core, callbacks
from ._core import Error
from ._keras import Comparison, compare, from_keras
from ._model import History, Model, Optimizer, load
from ._programs import LibrarySize, Profile, Quantization, export, ir, profile, quantize, view
from ._stream import Stream

__all__ = [
    "Comparison",
    "Error",
    "History",
    "LibrarySize",
    "Model",
    "Optimizer",
    "Profile",
    "Quantization",
    "Stream",
    "callbacks",
    "compare",
    "export",
    "from_keras",
    "ir",
    "load",
    "profile",
    "quantize",
    "set_random_seed",
    "view",
]
__version__ = _core.version()


def set_random_seed(seed: int) -> None:
    """Makes fresh weights, shuffling and dropout repeatable, in the models that are loaded next."""
    _core.set_random_seed(seed)
