"""Generates a case for one model of each family in keras.applications, with random weights."""

import argparse
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from framework import L, keras, reset_names
from oracle import MIN_SIGNAL, WeakCase, distance, random_weight, save_arrays

# The side of the images, for which some families have a minimum.
MODELS = {
    "VGG16": 32,
    "ResNet50": 64,
    "ResNet50V2": 64,
    "InceptionV3": 107,
    "InceptionResNetV2": 107,
    "Xception": 71,
    "DenseNet121": 64,
    "NASNetMobile": 64,
    "MobileNet": 64,
    "MobileNetV2": 64,
    "MobileNetV3Small": 64,
    "EfficientNetB0": 64,
    "EfficientNetV2B0": 64,
    "ConvNeXtTiny": 64,
}
BATCH = 8
# Without skip connections, each ReLU of a random network amplifies rounding errors. Raising the
# batch norms' offsets makes it more nearly linear, and is tried in steps until Keras agrees with
# itself to this share of the largest output: a quarter of the tolerance.
LIFTS = 0, 0.5, 1, 1.5
MAX_DRIFT = 2.5e-5


def randomise(model: Any, rng: np.random.Generator) -> None:
    for weight in model.weights:
        if "float" in weight.dtype:
            weight.assign(np.asarray(random_weight(rng, weight.name, weight.shape), np.float32))
    # Until it is told, it goes on with a copy of its old statistics.
    for layer in model.layers:
        if isinstance(layer, L.Normalization):
            layer.finalize_state()


def calibrate(model: Any, images: np.ndarray) -> None:
    """With any other statistics than the data's, the signal dies or explodes on its way down."""
    momenta = {x: x.momentum for x in model.layers if isinstance(x, L.BatchNormalization)}
    for layer in momenta:
        layer.momentum = 0.0
    learned = [v.value for v in model.trainable_variables]
    state = [v.value for v in model.non_trainable_variables]
    step = jax.jit(lambda *operands: model.stateless_call(*operands, training=True)[1])
    for variable, value in zip(model.non_trainable_variables, step(learned, state, images)):
        variable.assign(value)
    for layer, momentum in momenta.items():
        layer.momentum = momentum


def draw(name: str, lift: float, rng: np.random.Generator) -> tuple[Any, np.ndarray]:
    reset_names()
    shape = (MODELS[name], MODELS[name], 3)
    build = getattr(keras.applications, name)
    model = build(weights=None, input_shape=shape, classifier_activation=None)
    randomise(model, rng)
    for beta in (weight for weight in model.weights if weight.name == "beta"):
        beta.assign(np.asarray(beta) + lift)
    images = rng.uniform(0, 255, (BATCH, *shape)) * rng.uniform(0.3, 1, (BATCH, 1, 1, 3))
    images = images.astype(np.float32)
    calibrate(model, images)
    return model, images


def write(name: str, folder: Path, rng: np.random.Generator) -> None:
    for lift in LIFTS:
        model, images = draw(name, lift, rng)
        logits = np.asarray(model.predict_on_batch(images[:2]))
        nudged = np.asarray(model.predict_on_batch(np.nextafter(images[:2], np.float32(0))))
        if np.abs(nudged - logits).max() <= MAX_DRIFT * np.abs(logits).max():
            break
    else:
        raise WeakCase(f"{name} is ill-conditioned")
    if not np.isfinite(logits).all() or distance(logits[:1], logits) < MIN_SIGNAL:
        raise WeakCase(f"the outputs of {name} hardly depend on the input")
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / "model.keras")
    save_arrays(folder / "input.npz", x=[images[:2]])
    save_arrays(folder / "expected.npz", y=[logits])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True)
    parser.add_argument("--seed", metavar="N", type=int, default=0)
    parser.add_argument("--only", metavar="NAME", nargs="+", choices=MODELS, default=MODELS)
    args = parser.parse_args()
    for name in args.only:
        write(name, args.out / "applications" / name, np.random.default_rng(args.seed))
        print(name, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
