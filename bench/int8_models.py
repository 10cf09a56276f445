"""int8_models.py FOLDER: writes some workloads for int8_peers.py, with TensorFlow's int8."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from workloads import WORKLOADS

NAMES = "resnet50", "mobilenet_v2", "encoder", "keywords", "mlp"
SAMPLES = 16


def write(name: str, home: Path) -> None:
    model, x = WORKLOADS[name].calibrated(), WORKLOADS[name].batch(SAMPLES)[0]
    home.mkdir(parents=True, exist_ok=True)
    model.save(home / "model.keras")
    np.savez(home / "samples.npz", x0=x)
    function = tf.function(model).get_concrete_function(tf.TensorSpec(x[:1].shape, x.dtype))
    frozen = convert_variables_to_constants_v2(function)
    # With ranges from data, and with each call's own.
    for kind in "static", "dynamic":
        converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if kind == "static":
            converter.representative_dataset = lambda: ([sample[None]] for sample in x)
        (home / f"{kind}.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    for workload in NAMES:
        write(workload, Path(sys.argv[1]) / workload)
