"""Runs the scripts of examples/keras on whichever backend KERAS_BACKEND names.

keras_examples.py NAME [--jit] trains one, as its script does.
"""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

FOLDER = Path(__file__).resolve().parents[1] / "examples/keras"
OFFLINE = (
    "text_transformer",
    "vision_transformer",
    "vae",
    "gan",
    "siamese",
    "ctc",
    "unet",
    "recommender",
)
PRETRAINED = ("transfer_learning", "fine_tuning")


def import_keras() -> Any:
    """On another backend, `import kerf.keras` is made to do nothing."""
    if os.environ["KERAS_BACKEND"] != "kerf":
        sys.modules.update({name: ModuleType(name) for name in ("kerf", "kerf.keras")})
    importlib.import_module("kerf.keras")
    backend = importlib.import_module("keras.src.backend")
    for name in ("get_keras_mask", "set_keras_mask"):  # Where KerasHub 0.32 looks for them.
        setattr(backend, name, getattr(backend.common.masking, name))
    return sys.modules["keras"]


def _thread_state_through(model: Any, keras: Any) -> None:
    """On JAX a train_step takes and gives the values of all variables."""
    step = model.train_step
    optimizers = [x for x in vars(model).values() if isinstance(x, keras.Optimizer)]
    model.other_state = [v for o in optimizers if o is not model.optimizer for v in o.variables]
    for variable in model.other_state:
        variable.trainable = False

    def train_step(state: Any, data: Any) -> Any:
        groups = [model.trainable_variables, model.non_trainable_variables]
        groups += [model.optimizer.variables, model.metrics_variables]
        pairs = [pair for group, values in zip(groups, state) for pair in zip(group, values)]
        with keras.StatelessScope(pairs) as scope:
            logs = step(data)
        return logs, tuple([scope.get_current_value(v) for v in group] for group in groups)

    model.train_step = train_step


def load(name: str) -> tuple[Any, Any]:
    """The script's module, and its compiled model."""
    keras = import_keras()
    sys.path.insert(0, str(FOLDER))
    script = importlib.import_module(name)
    model = script.build()
    if keras.backend.backend() == "jax" and "train_step" in vars(type(model)):
        _thread_state_through(model, keras)
    return script, model


def main() -> None:
    script, model = load(sys.argv[1])
    if "--jit" in sys.argv:
        model.jit_compile = True
    model.fit(*script.data(), batch_size=script.BATCH_SIZE, epochs=script.EPOCHS, verbose=0)


if __name__ == "__main__":
    main()
