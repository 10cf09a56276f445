"""The benchmark workloads as Keras 3 models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

VOCABULARY = 10_000


@dataclass(frozen=True)
class Workload:
    shape: tuple[int, ...]  # of one sample
    classes: int
    train_batch: int
    body: Callable[[Any, Any], Any]  # (keras, input) -> features
    tokens: bool = False

    def model(self) -> Any:
        import keras

        keras.utils.set_random_seed(0)
        x = keras.Input(self.shape, dtype="int32" if self.tokens else "float32")
        model = keras.Model(x, keras.layers.Dense(self.classes)(self.body(keras, x)))
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        return model

    def batch(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        rng, shape = np.random.default_rng(0), (size, *self.shape)
        labels = rng.integers(0, self.classes, size, np.int32)
        if self.tokens:
            return rng.integers(1, VOCABULARY, shape, np.int32), labels
        return rng.standard_normal(shape, np.float32), labels

    def calibrated(self) -> Any:
        """With batch norm's initial statistics the outputs vanish, and any answer would match."""
        model = self.model()
        momenta = {layer: layer.momentum for layer in model.layers if hasattr(layer, "momentum")}
        for layer in momenta:
            layer.momentum = 0.0
        model(self.batch(self.train_batch)[0], training=True)
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        return model


def mlp(width: int) -> Callable[[Any, Any], Any]:
    def body(keras: Any, x: Any) -> Any:
        for _ in range(2):
            x = keras.layers.Dense(width, activation="relu")(x)
        return x

    return body


def cnn(keras: Any, x: Any) -> Any:
    for filters in (32, 64):
        x = keras.layers.Conv2D(filters, 3, activation="relu")(x)
        x = keras.layers.MaxPooling2D(2)(x)
    return keras.layers.Flatten()(x)


def lstm(keras: Any, x: Any) -> Any:
    return keras.layers.LSTM(128)(keras.layers.Embedding(VOCABULARY, 64)(x))


def encoder(keras: Any, x: Any) -> Any:
    """The size of MiniLM-L6."""
    layers = keras.layers
    x = layers.Embedding(VOCABULARY, 384)(x)
    for _ in range(6):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(12, 32)(x, x))
        hidden = layers.Dense(1536, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(384)(hidden))
    return layers.GlobalAveragePooling1D()(x)


def application(name: str) -> Callable[[Any, Any], Any]:
    def body(keras: Any, x: Any) -> Any:
        build = getattr(keras.applications, name)
        return build(include_top=False, weights=None, input_tensor=x, pooling="avg").output

    return body


WORKLOADS = {
    "tiny_mlp": Workload((16,), 4, 32, mlp(64)),
    "mlp": Workload((784,), 10, 128, mlp(512)),
    "cnn": Workload((28, 28, 1), 10, 128, cnn),
    "lstm": Workload((100,), 2, 32, lstm, tokens=True),
    "mobilenet_v2": Workload((224, 224, 3), 1000, 8, application("MobileNetV2")),
    "resnet50": Workload((224, 224, 3), 1000, 8, application("ResNet50")),
    "encoder": Workload((128,), 2, 8, encoder, tokens=True),
}


class Identity(Workload):
    """A model that does nothing, whose time is that of calling a peer from Python."""

    def model(self) -> Any:
        import keras

        x = keras.Input(self.shape)
        return keras.Model(x, self.body(keras, x))


IDENTITY = Identity((1,), 1, 1, lambda keras, x: keras.layers.Identity()(x))


@dataclass(frozen=True)
class Case:
    name: str
    batch: int
    threads: int = 1
    train: bool = False

    @property
    def workload(self) -> Workload:
        return IDENTITY if self.name == "identity" else WORKLOADS[self.name]

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        return self.workload.batch(self.batch)

    def file(self, ending: str) -> str:
        """Only a Keras file serves every batch size."""
        return f"{self.name}.keras" if ending == "keras" else f"{self.name}-{self.batch}.{ending}"
