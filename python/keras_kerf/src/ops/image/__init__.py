"""The ops of `keras.ops.image`."""

from .colours import *  # noqa: F403
from .filters import *  # noqa: F403
from .warps import *  # noqa: F403
