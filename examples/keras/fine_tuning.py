"""Fine-tunes DistilBERT from KerasHub on short reviews. It downloads the weights."""

import kerf.keras  # isort: split

from typing import Any

import keras
import keras_hub
import toy_data

BATCH_SIZE, EPOCHS = 8, 2
LENGTH = 32
PRESET = "hf://distilbert/distilbert-base-uncased"


def build() -> keras.Model:
    model = keras_hub.models.TextClassifier.from_preset(PRESET, num_classes=2, preprocessor=None)
    model.compile(
        keras.optimizers.Adam(5e-5),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    return model


def data() -> tuple[Any, Any]:
    encode = keras_hub.models.TextClassifierPreprocessor.from_preset(PRESET, sequence_length=LENGTH)
    texts, labels = toy_data.reviews(128)
    return keras.tree.map_structure(keras.ops.convert_to_numpy, encode(texts)), labels


if __name__ == "__main__":
    model = build()
    model.fit(*data(), batch_size=BATCH_SIZE, epochs=EPOCHS)
    kerf.export(model, "libfine_tuning.so", shapes=[(None, LENGTH)] * 2)
