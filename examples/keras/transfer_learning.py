"""Trains a new head on a frozen ResNet-18, with augmentation. It downloads the weights."""

import kerf.keras  # isort: split

from typing import Any

import keras
import keras_hub
import toy_data
from keras import layers

BATCH_SIZE, EPOCHS = 32, 3
SIZE = 64


def build() -> keras.Model:
    base = keras_hub.models.Backbone.from_preset("hf://timm/resnet18.a1_in1k")
    base.trainable = False
    images = keras.Input((SIZE, SIZE, 3), name="images")
    x = images
    for augment in (
        layers.RandomFlip("horizontal"),
        layers.RandomRotation(0.05),
        layers.RandomZoom(0.1),
    ):
        x = augment(x)
    x = base(layers.Rescaling(4, -2)(x), training=False)
    x = layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(x))
    model = keras.Model(images, layers.Dense(len(toy_data.SHAPES), activation="softmax")(x))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def data() -> tuple[Any, Any]:
    masks, labels = toy_data.silhouettes(2048, SIZE)
    return toy_data.photographed(masks), labels


if __name__ == "__main__":
    model = build()
    model.fit(*data(), batch_size=BATCH_SIZE, epochs=EPOCHS)
    kerf.export(model, "libtransfer_learning.so")
