"""The four architectures of MLPerf Tiny, as in benchmark/training of github.com/mlcommons/tiny."""

from typing import Any

import keras
from keras import layers


def normalized(x: Any, layer: Any, relu: bool = True) -> Any:
    x = layers.BatchNormalization()(layer(x))
    return layers.ReLU()(x) if relu else x


def separable(x: Any, filters: int, stride: int = 1) -> Any:
    x = normalized(x, layers.DepthwiseConv2D(3, stride, "same"))
    return normalized(x, layers.Conv2D(filters, 1))


def classifier(x: Any, features: Any, classes: int) -> Any:
    pooled = layers.GlobalAveragePooling2D()(features)
    return keras.Model(x, layers.Dense(classes, "softmax")(pooled))


def keyword_spotting() -> Any:
    x = keras.Input((49, 10, 1))
    y = normalized(x, layers.Conv2D(64, (10, 4), 2, "same"))
    for _ in range(4):
        y = separable(y, 64)
    return classifier(x, y, 12)


def visual_wake_words() -> Any:
    """MobileNetV1 at a quarter of its width."""
    x = keras.Input((96, 96, 3), dtype="uint8")
    y = normalized(layers.Rescaling(1 / 255)(x), layers.Conv2D(8, 3, 2, "same"))
    for i, filters in enumerate([16, 32, 32, 64, 64, *[128] * 6, 256, 256]):
        y = separable(y, filters, 2 if i in (1, 3, 5, 11) else 1)
    return classifier(x, y, 2)


def image_classification() -> Any:
    """ResNet-8."""
    x = keras.Input((32, 32, 3), dtype="uint8")
    y = normalized(layers.Rescaling(1 / 255)(x), layers.Conv2D(16, 3, padding="same"))
    for filters, stride in (16, 1), (32, 2), (64, 2):
        z = normalized(y, layers.Conv2D(filters, 3, stride, "same"))
        z = normalized(z, layers.Conv2D(filters, 3, padding="same"), relu=False)
        y = layers.ReLU()(z + (y if stride == 1 else layers.Conv2D(filters, 1, stride)(y)))
    return classifier(x, y, 10)


def anomaly_detection() -> Any:
    y = x = keras.Input((640,))
    for units in [*[128] * 4, 8, *[128] * 4]:
        y = normalized(y, layers.Dense(units))
    return keras.Model(x, layers.Dense(640)(y))
