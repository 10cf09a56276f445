"""Makes Kerf the backend of Keras. Import it first:

import kerf.keras
import keras
"""

import importlib
import os
import sys

from . import _core
from ._runtime import configure as configure


def _select() -> None:
    importlib.import_module("keras_kerf")  # It refuses a Keras that it does not support.
    config = sys.modules.get("keras.src.backend.config")
    if config is not None and config.backend() != "kerf":
        raise _core.Error(
            f'Keras has been imported already, on its "{config.backend()}" backend. Put '
            "`import kerf.keras` before any import of keras, keras_hub or tensorflow. Beside "
            "another backend, use kerf.from_keras."
        )
    os.environ.update(KERAS_BACKEND="kerf", KERAS_ALLOW_UNOFFICIAL_BACKEND="1")
    # Now, so that a script that goes on to set KERAS_BACKEND, as Keras's examples do, stays here.
    importlib.import_module("keras")


def replica() -> tuple[int, int]:
    """This process's rank, and the number of ranks that mpirun started. Alone, it is (0, 1)."""
    return _core.distribute()


_select()
