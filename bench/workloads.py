"""The benchmark workloads as Keras 3 models. Each ends in a Dense layer of logits."""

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


def application(name: str, **options: object) -> Callable[[Any, Any], Any]:
    def body(keras: Any, x: Any) -> Any:
        build = getattr(keras.applications, name)
        model = build(include_top=False, weights=None, input_tensor=x, pooling="avg", **options)
        return model.output

    return body


def vit(keras: Any, x: Any) -> Any:
    """The size of DeiT-Tiny, with fixed positions and a mean in place of the class token."""
    layers = keras.layers
    x = layers.Reshape((196, 192))(layers.Conv2D(192, 16, 16)(x))
    x = x + np.sin(np.outer(range(196), np.geomspace(1, 1e-4, 192)), dtype=np.float32)[None]
    for _ in range(12):
        normal = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(3, 64)(normal, normal)
        hidden = layers.Dense(768, activation="gelu")(layers.LayerNormalization()(x))
        x = x + layers.Dense(192)(hidden)
    return layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x))


def unet(keras: Any, x: Any) -> Any:
    layers = keras.layers

    def twice(x: Any, filters: int) -> Any:
        for _ in range(2):
            x = layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
        return x

    skips = []
    for filters in (16, 32, 64, 128):
        skips.append(twice(x, filters))
        x = layers.MaxPooling2D(2)(skips[-1])
    x = twice(x, 256)
    for skip in reversed(skips):
        filters = skip.shape[-1]
        x = twice(layers.Concatenate()([layers.Conv2DTranspose(filters, 2, 2)(x), skip]), filters)
    return x


def normal_relu(keras: Any, x: Any) -> Any:
    return keras.layers.ReLU()(keras.layers.BatchNormalization()(x))


def keywords(keras: Any, x: Any) -> Any:
    """DS-CNN, which spots keywords in a second's cepstral coefficients."""
    layers = keras.layers
    x = normal_relu(keras, layers.Conv2D(64, (10, 4), 2, "same")(x))
    for _ in range(4):
        x = normal_relu(keras, layers.DepthwiseConv2D(3, padding="same")(x))
        x = normal_relu(keras, layers.Conv2D(64, 1)(x))
    return layers.GlobalAveragePooling2D()(x)


def waveform(keras: Any, x: Any) -> Any:
    """M5, which classifies a second of raw sound."""
    layers = keras.layers
    for filters, size, stride in (128, 80, 4), (128, 3, 1), (256, 3, 1), (512, 3, 1):
        x = layers.MaxPooling1D(4)(normal_relu(keras, layers.Conv1D(filters, size, stride)(x)))
    return layers.GlobalAveragePooling1D()(x)


def recommender(keras: Any, x: Any) -> Any:
    """A deep and cross network (DCN-V2) on 26 categorical features."""
    layers = keras.layers
    x = first = layers.Flatten()(layers.Embedding(VOCABULARY, 16)(x))
    for _ in range(3):
        x = first * layers.Dense(26 * 16)(x) + x
    return mlp(256)(keras, x)


def tagger(keras: Any, x: Any) -> Any:
    """Two bidirectional GRUs, with a label for each token."""
    layers = keras.layers
    x = layers.Embedding(VOCABULARY, 96)(x)
    for _ in range(2):
        x = layers.Bidirectional(layers.GRU(96, return_sequences=True))(x)
    return x


FIRST_SET = {
    "tiny_mlp": Workload((16,), 4, 32, mlp(64)),
    "mlp": Workload((784,), 10, 128, mlp(512)),
    "cnn": Workload((28, 28, 1), 10, 128, cnn),
    "lstm": Workload((100,), 2, 32, lstm, tokens=True),
    "mobilenet_v2": Workload((224, 224, 3), 1000, 8, application("MobileNetV2")),
    "resnet50": Workload((224, 224, 3), 1000, 8, application("ResNet50")),
    "encoder": Workload((128,), 2, 8, encoder, tokens=True),
}
# Other kinds of model, for inference only. No rule of Kerf's may depend on their sizes.
SECOND_SET = {
    "mobilenet_v3": Workload(
        (224, 224, 3), 1000, 8, application("MobileNetV3Large", include_preprocessing=False)
    ),
    "efficientnet_b0": Workload((224, 224, 3), 1000, 8, application("EfficientNetB0")),
    "densenet121": Workload((224, 224, 3), 1000, 8, application("DenseNet121")),
    "vit": Workload((224, 224, 3), 1000, 2, vit),
    "unet": Workload((128, 128, 3), 2, 2, unet),
    "keywords": Workload((49, 10, 1), 12, 32, keywords),
    "waveform": Workload((16_000, 1), 35, 8, waveform),
    "recommender": Workload((26,), 2, 128, recommender, tokens=True),
    "tagger": Workload((64,), 17, 32, tagger, tokens=True),
}
WORKLOADS = FIRST_SET | SECOND_SET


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
    train: bool = False

    @property
    def workload(self) -> Workload:
        return IDENTITY if self.name == "identity" else WORKLOADS[self.name]

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        return self.workload.batch(self.batch)

    def file(self, ending: str) -> str:
        """Only a Keras file serves every batch size."""
        return f"{self.name}.keras" if ending == "keras" else f"{self.name}-{self.batch}.{ending}"
