"""`files.py DIR FILE...` writes the files that the runtimes read. Their endings say what they are.

NAME.keras comes with inputs and Keras's outputs, in NAME.input.npz and NAME.expected.npz.
NAME-BATCH.losses holds Keras's losses in five steps on one batch, then again for nudged inputs.
NAME-BATCH.onnx is exported from the PyTorch twin, and NAME-BATCH.tflite from the Keras model.
"""

import sys
from pathlib import Path

import numpy as np
from workloads import Case

CHECKED_BATCH = 2
CHECKED_STEPS = 5
# Scales and shifts of the input: none, and then each way to change it by 1e-7.
NUDGES = (1, 0), (1 + 1e-7, 0), (1 - 1e-7, 0), (1, 1e-7), (1, -1e-7)


def write_keras(case: Case, path: Path) -> None:
    model = case.workload.calibrated()
    x, _ = case.workload.batch(CHECKED_BATCH)
    np.savez(path.with_name(f"{case.name}.input.npz"), x0=x)
    np.savez(path.with_name(f"{case.name}.expected.npz"), y0=model.predict_on_batch(x))
    model.save(path)


def write_losses(case: Case, path: Path) -> None:
    import keras

    x, y = case.data()
    model = keras.saving.load_model(path.with_name(case.file("keras")))
    model.optimizer.build(model.trainable_variables)
    start = [
        (variable, variable.numpy()) for variable in model.variables + model.optimizer.variables
    ]
    runs = []
    for scale, shift in np.array(NUDGES, np.float32):
        for variable, value in start:
            variable.assign(value)
        if case.workload.tokens:  # What the tokens stand for is the first real input.
            model.weights[0].assign(model.weights[0] * scale + shift)
        given = x if case.workload.tokens else x * scale + shift
        losses = []
        for _ in range(CHECKED_STEPS):
            model.reset_metrics()
            losses.append(float(model.train_on_batch(given, y)))
        runs.append(losses)
    np.savetxt(path, runs)


def write_onnx(case: Case, path: Path) -> None:
    import torch
    from twins import twin

    model, x, _ = twin(case)
    torch.onnx.export(model, (x.contiguous(),), path, input_names=["x"], dynamo=False)


def write_tflite(case: Case, path: Path) -> None:
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    model = case.workload.model()  # A traced function does not keep its variables alive.
    traced = tf.function(model).get_concrete_function(tf.constant(case.data()[0]))
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert())


WRITERS = {
    ".keras": write_keras,
    ".losses": write_losses,
    ".onnx": write_onnx,
    ".tflite": write_tflite,
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for file in map(Path, sys.argv[2:]):
        name, _, batch = file.stem.partition("-")
        # A file appears last and whole, so that its presence shows its companions to be complete.
        partial = folder / f"partial-{file}"
        WRITERS[file.suffix](Case(name, int(batch or 1)), partial)
        partial.replace(folder / file)
