"""What `keras.src.backend` is made of."""

# KerasHub 0.32 looks for these two here.
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from . import ops, random, rnn
from .scopes import device_scope, name_scope
from .shapes import compute_output_spec
from .variable import Variable

IS_THREAD_SAFE = False  # Keras would run callbacks on a thread, where they race with the next step.
SUPPORTS_COMPLEX_DTYPES = False
SUPPORTS_GRADIENT = True
SUPPORTS_RAGGED_TENSORS = False
SUPPORTS_SPARSE_TENSORS = False
distribution_lib = None

__all__ = [
    "IS_THREAD_SAFE",
    "SUPPORTS_COMPLEX_DTYPES",
    "SUPPORTS_GRADIENT",
    "SUPPORTS_RAGGED_TENSORS",
    "SUPPORTS_SPARSE_TENSORS",
    "Variable",
    "compute_output_spec",
    "device_scope",
    "distribution_lib",
    "get_keras_mask",
    "name_scope",
    "ops",
    "random",
    "rnn",
    "set_keras_mask",
]
