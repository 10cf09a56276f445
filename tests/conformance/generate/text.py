"""Strings and categories, with TensorFlow's answers."""

from typing import Any

import numpy as np
import train
from framework import L, keras
from recipe import Draw, Recipe, Shape, Tensor, Training, chain, fan

TOWNS = ["Leeds", "Zürich", "東京", "São Paulo", "leeds", "Köln 🙂", "x" * 70]
WORDS = ["the", "Cat", "CAT", "café", "CAFÉ", "naïve", "猫", "don't", "sat", "a-b", "42", "🙂"]
GAPS = [" ", " ", " ", "  ", "\t", ", ", "! ", " ... ", "\u00a0", "_", " \n"]
CORPUS = ["The cat sat.", "the CAFÉ, the café!", "猫 don't 42", "", "sat sat a-b 🙂", "the cat"]
MODES = "one_hot", "multi_hot", "count"
SALT = [133, 137]


def towns(d: Draw, *shape: int) -> Tensor:
    """Each batch has an empty string and an unknown one."""

    def fill(rng: np.random.Generator, full: Shape) -> np.ndarray:
        values = rng.choice([*TOWNS, "Ōsaka", "?"], full).astype(object)
        values.flat[:2] = "", "Nowhere"
        return values

    return d.input(*shape, fill=fill, dtype="string")


def sentences(d: Draw, *shape: int) -> Tensor:
    def fill(rng: np.random.Generator, full: Shape) -> np.ndarray:
        def sentence() -> str:
            words = rng.choice([*WORDS, "unheard", "[UNK]"], rng.integers(3, 14))
            return "".join(word + rng.choice(GAPS) for word in words)

        texts = ["", *(sentence() for _ in range(np.prod(full) - 1))]
        return np.array(texts, object).reshape(full)

    return d.input(*shape, fill=fill, dtype="string")


def every_length(d: Draw) -> Tensor:
    """The hashes have a formula for each of several ranges of length."""

    def fill(rng: np.random.Generator, full: Shape) -> np.ndarray:
        letters = list("abcXYZ09 é")
        texts = ["".join(rng.choice(letters, i % full[1])) for i in range(np.prod(full))]
        return np.array(texts, object).reshape(full)

    return d.input(200, fill=fill, dtype="string")


def numbers(d: Draw, *shape: int, dtype: str = "int64") -> Tensor:
    extremes = [-(2**31), 2**31 - 1] if dtype == "int32" else [-(2**52), 10**15]
    return d.input(
        *shape, fill=lambda rng, s: rng.choice([*range(-3, 9), *extremes], s), dtype=dtype
    )


def adapted(layer: Any, data: Any) -> Any:
    layer.adapt(np.array(data, object if isinstance(np.ravel(data)[0], str) else None))
    return layer


def vectorizer(**options: Any) -> Any:
    return adapted(L.TextVectorization(**options), CORPUS)


def classifier(d: Draw) -> Training:
    layers = L.Embedding(20, d.c, mask_zero=True), L.GRU(d.f), L.Dense(d.classes, "softmax")
    y = chain(sentences(d, 1), vectorizer(output_sequence_length=8), *layers)
    return Training(y, train.sgd(d, 0.5), "sparse_categorical_crossentropy", [train.labels])


def feature_space(d: Draw) -> Any:
    space = keras.utils.FeatureSpace
    features = {
        "input_0": "string_categorical",
        "input_1": space.float_discretized(4),
        "input_2": "integer_categorical",
        "input_3": "float_normalized",
        "input_4": space.string_hashed(5),
        "input_5": space.integer_hashed(3),
        "input_6": "float",
    }
    crosses = [("input_0", "input_1"), space.cross(("input_2", "input_4"), 7)]
    for make in towns, Draw.input, numbers, Draw.input, towns, numbers, Draw.input:
        make(d, 1, **({"dtype": "int32"} if make is numbers else {}))  # type: ignore[operator]
    rng = np.random.default_rng(d.vocab)
    made = space(features, crosses=crosses, crossing_dim=6)
    # Keras loses an empty token at the end of a stored vocabulary, so the first rows are left out.
    made.adapt({name: fill(rng, (30, *shape))[2:] for name, (fill, shape) in d.samplers.items()})
    model = keras.Model(made.get_inputs(), L.Dense(d.classes)(made.get_encoded_features()))
    return Training(model, train.sgd(d, 0.2))


FIXED = {"vocabulary": TOWNS}
WEIGHTS = {"output_mode": "tf_idf", "idf_weights": [0.5, 1, 1.5, 2, 2.5, 3, 3.5]}
SEEN = [TOWNS[:3], TOWNS[2:5], TOWNS[2:3] * 3]

# Keras 2 has these too, in legacy.py.
GIVEN: dict[str, Recipe] = {
    "string_lookup": lambda d: fan(
        towns(d, d.t),
        L.StringLookup(**FIXED),
        L.StringLookup(mask_token="", num_oov_indices=3, **FIXED),
        L.StringLookup(output_mode="count", mask_token="", **FIXED),
    ),
    "text_with_vocabulary": lambda d: L.TextVectorization(
        vocabulary=["cat", "the", "café", "猫", "dont"], output_sequence_length=d.t
    )(sentences(d, 1)),
    "hashing": lambda d: fan(
        every_length(d), L.Hashing(2**31 - 1), L.Hashing(2**31 - 1, salt=SALT), L.Hashing(9, salt=7)
    ),
}

CASES: dict[str, Recipe] = {
    **GIVEN,
    "string_lookup_modes": lambda d: [
        *fan(
            towns(d, d.t),
            *(L.StringLookup(output_mode=m, num_oov_indices=2, **FIXED) for m in MODES),
        ),
        L.StringLookup(output_mode="one_hot", **FIXED)(towns(d, 1)),
        L.StringLookup(**WEIGHTS, **FIXED)(towns(d, d.t)),
        L.StringLookup(12, output_mode="multi_hot", pad_to_max_tokens=True, **FIXED)(towns(d, 2)),
    ],
    "string_lookup_adapted": lambda d: fan(
        towns(d, d.t),
        adapted(L.StringLookup(), SEEN),
        adapted(L.StringLookup(max_tokens=4, mask_token="leeds"), SEEN),
        adapted(L.StringLookup(output_mode="tf_idf"), SEEN),
        adapted(L.StringLookup(9, output_mode="count", pad_to_max_tokens=True), SEEN),
    ),
    "string_lookup_salted": lambda d: L.StringLookup(num_oov_indices=50, salt=SALT, **FIXED)(
        every_length(d)
    ),
    "string_lookup_inverted": lambda d: [
        L.StringLookup(invert=True, mask_token="", **FIXED)(numbers(d, d.t)),
        chain(towns(d, d.t), L.StringLookup(**FIXED), L.StringLookup(invert=True, **FIXED)),
    ],
    "strings_moved": lambda d: chain(
        L.Concatenate()([towns(d, 2, 3)[:, ::-1, 1:], towns(d, 2, 1)]),
        L.Permute((2, 1)),
        L.Flatten(),
        L.Hashing(1000),
    ),
    "integer_lookup_farmhash": lambda d: fan(
        numbers(d, d.t),
        L.IntegerLookup(vocabulary=[3, 5], num_oov_indices=40, oov_method="farmhash"),
        L.IntegerLookup(vocabulary=[3], num_oov_indices=40, oov_method="farmhash", salt=SALT),
    ),
    "text_standardized": lambda d: fan(
        sentences(d, 1),
        *(
            vectorizer(standardize=how, output_sequence_length=d.even)
            for how in ("lower_and_strip_punctuation", "lower", "strip_punctuation", None)
        ),
    ),
    "text_modes": lambda d: fan(
        sentences(d),
        *(vectorizer(output_mode=mode) for mode in ("multi_hot", "count", "tf_idf")),
        vectorizer(max_tokens=4, output_mode="count"),
        vectorizer(max_tokens=30, output_mode="count", pad_to_max_tokens=True),
    ),
    "text_ngrams": lambda d: fan(
        sentences(d, 1),
        vectorizer(ngrams=2, output_sequence_length=30),
        vectorizer(ngrams=3, output_mode="count"),
        vectorizer(ngrams=(2, 1), split="character", output_sequence_length=150),
    ),
    "text_characters": lambda d: fan(
        sentences(d, 1),
        vectorizer(split="character", output_sequence_length=40),
        vectorizer(split="character", standardize=None, output_mode="count"),
    ),
    "text_unsplit": lambda d: fan(
        towns(d, d.k),
        adapted(L.TextVectorization(split=None, output_sequence_length=3), SEEN),
        adapted(L.TextVectorization(split=None, standardize="lower", output_mode="count"), SEEN),
    ),
    "text_of_any_length": lambda d: chain(
        sentences(d, 1), vectorizer(), L.Embedding(20, d.c), L.GlobalAveragePooling1D()
    ),
    "text_classifier": classifier,
    "hashing_modes": lambda d: [
        *fan(towns(d, d.t), *(L.Hashing(d.f, "", output_mode=mode) for mode in MODES[1:])),
        L.Hashing(d.odd, output_mode="one_hot")(towns(d, 1)),
        *fan(numbers(d, d.t), L.Hashing(10**6), L.Hashing(10**6, mask_value=0, salt=SALT)),
        L.Hashing(1000)(d.wide()),
    ],
    "hashed_crossing": lambda d: [
        L.HashedCrossing(10**6)([towns(d, 1), numbers(d, 1)]),
        L.HashedCrossing(d.odd, "one_hot")([numbers(d, 1, dtype="int32"), towns(d, 1)]),
    ],
    "feature_space": feature_space,
}
