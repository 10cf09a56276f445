"""first_steps.py NAME FOLDER: five steps of an example, whose logs go to FOLDER/BACKEND.json.

The first backend to run leaves its weights there for the next. Kerf also checks its export.
"""

import json
import sys
from pathlib import Path

import keras_examples
import numpy as np
from library import Library


def fix_the_draws(keras):
    """Each backend has its own generator, so both are given NumPy's numbers instead."""
    ops, random = keras.ops, keras.src.backend.random

    def unit(shape):
        return ops.convert_to_tensor(np.random.default_rng(0).random(tuple(shape), "float32"))

    def uniform(shape, minval=0.0, maxval=1.0, dtype=None, seed=None):
        return unit(shape) * (maxval - minval) + minval

    def dropout(inputs, rate, noise_shape=None, seed=None):
        return ops.where(unit(inputs.shape) >= rate, inputs / (1 - rate), 0)

    random.uniform, random.dropout = uniform, dropout
    random.normal = lambda shape, **options: uniform(shape, -2, 2)


def check_export(keras, model, x, folder):
    import kerf

    inputs = keras.tree.flatten(x)
    kerf.export(model, folder / "libmodel.so", shapes=[(None, *a.shape[1:]) for a in inputs])
    expected = model.predict(x, verbose=0)
    typed = [a.astype(spec.dtype) for a, spec in zip(inputs, getattr(model, "inputs", inputs))]
    (found,) = Library(folder / "libmodel.so").run(typed, [expected])
    np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


def main(name, folder):
    keras = keras_examples.import_keras()
    keras.utils.set_random_seed(0)
    script, model = keras_examples.load(name)
    data, size = script.data(), script.BATCH_SIZE

    def rows(start, count):
        return keras.tree.map_structure(lambda a: a if a is None else a[start:][:count], data)

    if not model.built:
        model(rows(0, 1)[0])
    weights, stored = model.trainable_weights, folder / "weights.npz"
    if stored.exists():
        for weight, value in zip(weights, np.load(stored).values(), strict=True):
            weight.assign(value)
    else:
        np.savez(stored, *(weight.numpy() for weight in weights))

    fix_the_draws(keras)
    steps = []
    record = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: steps.append(logs))
    model.fit(*rows(0, 5 * size), batch_size=size, shuffle=False, verbose=0, callbacks=[record])
    (folder / f"{keras.backend.backend()}.json").write_text(json.dumps(steps))

    if keras.backend.backend() == "kerf":
        codes = np.linspace(-1, 1, 96, dtype="float32").reshape(3, 32)
        exported, x = (model.generator, codes) if name == "gan" else (model, rows(0, 3)[0])
        check_export(keras, exported, x, folder)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
