"""keras.ops, as calls of the same ops that C++ uses."""

from . import core, image, linalg, math, nn, numpy
from .core import *  # noqa: F403

__all__ = ["core", "image", "linalg", "math", "nn", "numpy"]
