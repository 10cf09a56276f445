"""Times TextVectorization beside TensorFlow, and streaming libraries beside LiteRT."""

import contextlib
import io
import os
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import kerf
import numpy as np
import tensorflow as tf
from streams import Stream

RANDOM = np.random.default_rng(0)
L = keras.layers
TEXTS, WORDS_IN_TEXT, CHUNK = 1024, 100, 64


def race(calls: list[Callable[[], object]], repeats: int) -> list[float]:
    """The median time of each, over rounds that they take in turns."""
    rounds = [[timeit.timeit(call, number=repeats) for call in calls] for _ in range(9)]
    return [statistics.median(times) / repeats for times in zip(*rounds)]


def vectorize(size: int, folder: Path) -> None:
    words = ["".join(chr(97 + int(digit)) for digit in str(7919 * i)) for i in range(size)]
    ranks = (size ** RANDOM.random((TEXTS, WORDS_IN_TEXT))).astype(int) - 1  # By Zipf's law.
    texts = np.array(
        [[" ".join(words[i] for i in row).capitalize() + "."] for row in ranks], object
    )
    layer = L.TextVectorization(vocabulary=words, output_sequence_length=128)
    keras.Sequential([keras.Input((1,), dtype="string"), layer]).save(folder / "text.keras")
    start = time.perf_counter()
    model = kerf.load(folder / "text.keras")
    got = model.predict_on_batch(texts)
    first = time.perf_counter() - start
    peer = partial(tf.function(layer).get_concrete_function(tf.constant(texts)), tf.constant(texts))
    np.testing.assert_array_equal(got, peer())
    ours, theirs = race([partial(model.predict_on_batch, texts), peer], 10)
    print(
        f"| {size:,} | {1e3 * ours:.2f} | {1e3 * theirs:.1f} | {theirs / ours:.1f} | {first:.2f} |"
    )


def amplifier() -> tuple[Any, Any]:
    """The model for whole sequences, and one for a chunk that takes and gives its history."""
    lstm, head = L.LSTM(32, return_sequences=True), L.Dense(1)
    whole = keras.Sequential([keras.Input((None, 1)), lstm, head])
    inputs = [keras.Input(shape, 1) for shape in ((CHUNK, 1), (32,), (32,))]
    unrolled = L.RNN(lstm.cell, return_sequences=True, return_state=True, unroll=True)
    y, *states = unrolled(inputs[0], initial_state=inputs[1:])
    return whole, keras.Model(inputs, [head(y), *states])


def wavenet() -> tuple[Any, Any]:
    whole = keras.Sequential([keras.Input((None, 1))])
    inputs, histories = [x := keras.Input((CHUNK, 1), 1)], []
    for rate in 2 ** np.arange(10):
        conv = L.Conv1D(16, 3, dilation_rate=int(rate), activation="tanh")
        whole.add(L.ZeroPadding1D((2 * int(rate), 0)))
        whole.add(conv)
        inputs.append(keras.Input((2 * int(rate), x.shape[-1]), 1))
        joined = L.Concatenate(1)([inputs[-1], x])
        histories.append(joined[:, CHUNK:])
        x = conv(joined)
    whole.add(head := L.Dense(1))
    return whole, keras.Model(inputs, [head(x), *histories])


def stream(make: Callable[[], tuple[Any, Any]], folder: Path) -> None:
    whole, chunked = make()
    library = folder / f"lib{make.__name__}.so"
    kerf.from_keras(whole).export(library, shapes=[(1, f"..{CHUNK}", 1)], streaming=True, threads=1)
    ours, chunk = Stream(library), RANDOM.normal(size=(1, CHUNK, 1)).astype("float32")
    np.testing.assert_allclose(ours(chunk), whole(chunk), 1e-4, 1e-5)
    with contextlib.redirect_stdout(io.StringIO()):
        converted = tf.lite.TFLiteConverter.from_keras_model(chunked).convert()
    peer = tf.lite.Interpreter(model_content=converted, num_threads=1)
    peer.allocate_tensors()
    for port in peer.get_input_details():
        peer.set_tensor(port["index"], RANDOM.normal(size=port["shape"]).astype("float32"))
    old = Stream(library)
    advance = old.bind(chunk)
    for _ in range(200_000):
        advance()
    young, aged, theirs = race([ours.bind(chunk), advance, peer.invoke], 300)
    times = " | ".join(f"{1e6 * each:.1f}" for each in (young, aged, theirs))
    print(f"| `{make.__name__}` | {times} | {theirs / young:.1f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print("| Vocabulary | Kerf, ms | TensorFlow | Kerf's speed over it | Kerf's start, s |")
        for size in 1000, 10_000, 100_000, 1_000_000:
            vectorize(size, Path(name))
        print("| Model | Kerf, µs | After 200,000 chunks | LiteRT | Kerf's speed over it |")
        for make in amplifier, wavenet:
            stream(make, Path(name))
