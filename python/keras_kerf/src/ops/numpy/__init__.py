"""Keras has formulas of its own for the rarer functions, which are left out here."""

from .creation import *  # noqa: F403
from .elementwise import *  # noqa: F403
from .movement import *  # noqa: F403
from .products import *  # noqa: F403
from .reductions import *  # noqa: F403
from .searching import *  # noqa: F403
