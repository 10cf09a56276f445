"""The ops that layers and losses are made of."""

from .activations import *  # noqa: F403
from .ctc import ctc_decode as ctc_decode
from .ctc import ctc_loss as ctc_loss
from .losses import *  # noqa: F403
from .normalization import *  # noqa: F403
from .windows import *  # noqa: F403
