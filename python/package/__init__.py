"""Kerf compiles Keras models for the CPU, to train them and to run them.

model = kerf.from_keras(keras_model)  # or kerf.load("model.keras")
model.fit(x, y, epochs=5)
model.copy_weights_to(keras_model)
"""

from . import _core, callbacks
from ._core import Error
from ._keras import Comparison, compare, from_keras
from ._model import History, Model, Optimizer, Profile, load

__all__ = [
    "Comparison",
    "Error",
    "History",
    "Model",
    "Optimizer",
    "Profile",
    "callbacks",
    "compare",
    "from_keras",
    "load",
    "set_random_seed",
]
__version__ = _core.version()


def set_random_seed(seed: int) -> None:
    """Makes fresh weights, shuffling and dropout repeatable, in the models that are loaded next."""
    _core.set_random_seed(seed)
