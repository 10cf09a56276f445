"""The ops of `keras.ops.math`."""

from .fourier import *  # noqa: F403
from .fourier import _get_complex_tensor_from_tuple as _get_complex_tensor_from_tuple
from .selection import *  # noqa: F403
from .special import *  # noqa: F403
