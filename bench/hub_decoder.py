"""`hub_decoder.py FOLDER BITS` times KerasHub's `generate` on Kerf, in tokens a second."""

import json
import statistics
import sys
import time

import kerf.keras  # noqa: F401

# isort: split
import keras_hub
import numpy as np

TOKENS = 128


def seconds(model: keras_hub.models.CausalLM, prompt: int, length: int) -> float:
    inputs = {
        "token_ids": np.ones((1, length), "int32"),
        "padding_mask": np.arange(length)[None] < prompt,
    }
    times = []
    for _ in range(4):  # The first compiles.
        start = time.perf_counter()
        model.generate(inputs, stop_token_ids=None)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main(folder: str, bits: str) -> None:
    model = keras_hub.models.CausalLM.from_preset(folder, dtype="float32", preprocessor=None)
    if bits != "32":
        model.quantize(f"int{bits}", verbose=False)
    model.compile(sampler="greedy")
    # `generate` first reads all its places as a prompt, whether they hold tokens or not.
    prompt = seconds(model, TOKENS, TOKENS + 1)
    generation = seconds(model, 1, TOKENS + 1) - prompt
    print(json.dumps({"prompt": TOKENS / prompt, "generation": (TOKENS - 1) / generation}))


if __name__ == "__main__":
    main(*sys.argv[1:])
