"""preset_outputs.py KIND:MODEL FOLDER: what a pretrained model gives, in FOLDER/BACKEND.json."""

import json
import sys
import time
from pathlib import Path

import keras_examples
import numpy as np

keras = keras_examples.import_keras()

import keras_hub  # noqa: E402


def classify(model, x, head):
    """The backbone's outputs, and the logs of three steps from a known head."""
    features = model.backbone.predict(model.preprocessor(x), verbose=0)
    random = np.random.default_rng(0)
    for weight in (w for layer in head for w in layer.weights):
        weight.assign(random.normal(0, 0.02, weight.shape))
    model.compile(keras.optimizers.SGD(1e-3), keras.losses.SparseCategoricalCrossentropy(True))
    losses = model.fit(x, np.array([0, 1]), batch_size=2, epochs=3, verbose=0, shuffle=False)
    return {"outputs": features.tolist(), "logs": [{"loss": v} for v in losses.history["loss"]]}


def text_encoder(preset):
    model = keras_hub.models.TextClassifier.from_preset(preset, num_classes=2)
    model.preprocessor.sequence_length = 32
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
        elif isinstance(layer, keras.layers.MultiHeadAttention):
            layer._dropout = 0.0
    texts = ["A quiet film that rewards patience.", "Two hours that I shall not get back."]
    return classify(model, texts, [model.pooled_dense, model.output_dense])


def image_encoder(preset):
    model = keras_hub.models.ImageClassifier.from_preset(preset, num_classes=2)
    images = np.random.default_rng(0).uniform(0, 255, (2, 224, 224, 3)).astype("float32")
    return classify(model, images, [model.output_dense])


def language_model(preset):
    model = keras_hub.models.CausalLM.from_preset(preset, dtype="float32")
    model.compile(sampler="greedy")
    prompts = ["The capital of France is", "A compiler is a program that"]
    inputs = model.preprocessor.generate_preprocess(prompts, sequence_length=48)
    model.preprocessor, preprocessor = None, model.preprocessor
    for _ in range(2):  # The second call is compiled already.
        start = time.perf_counter()
        tokens = model.generate(inputs, stop_token_ids=None)["token_ids"].tolist()
    seconds, model.preprocessor = time.perf_counter() - start, preprocessor
    return {"tokens": tokens, "seconds": seconds, "texts": model.generate(prompts, max_length=48)}


if __name__ == "__main__":
    kind, name = sys.argv[1].split(":")
    folder, run = sys.argv[2], globals()[kind]
    Path(folder, f"{keras.backend.backend()}.json").write_text(json.dumps(run(f"hf://{name}")))
