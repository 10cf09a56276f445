"""Keras's layers for strings on the backend, held to the stored answers of TensorFlow."""

import importlib.util
import tarfile
from pathlib import Path

import kerf.keras

# isort: split
import keras
import numpy as np
from cli_case import CliCase
from keras import layers
from workspace import ROOT

REVIEWS = np.array(["A fine, fine film!", "Dull film", "", "café DULL"] * 4, object)[:, None]
LIKED = np.array([1, 0, 1, 0] * 4, "float32")


class Text(CliCase):
    def test_tensorflow_is_absent(self):
        self.assertIsNone(importlib.util.find_spec("tensorflow"))

    def test_stored_models_give_tensorflows_answers(self):
        with tarfile.open(ROOT / "tests/conformance/cases/text.tar.xz") as archive:
            archive.extractall(filter="data")
        cases = sorted(Path("text").iterdir())
        self.assertGreater(len(cases), 15)
        for case in cases:
            with self.subTest(case.name):
                model = keras.models.load_model(case / "model.keras")
                xs = [
                    x.astype(object) if x.dtype.kind == "U" else x
                    for x in np.load(case / "input.npz").values()
                ]
                got = model.predict_on_batch(keras.tree.pack_sequence_as(model.input, xs))
                for y, want in zip(
                    keras.tree.flatten(got), np.load(case / "expected.npz").values(), strict=True
                ):
                    if want.dtype.kind == "f":
                        np.testing.assert_allclose(y, want, 1e-4, 1e-6)
                    else:
                        np.testing.assert_array_equal(y, want)

    def test_a_classifier_adapts_trains_saves_and_exports(self):
        keras.utils.set_random_seed(0)
        words = layers.TextVectorization(output_mode="tf_idf")
        words.adapt(REVIEWS)
        self.assertEqual(words.get_vocabulary(), ["[UNK]", "fine", "film", "dull", "café", "a"])
        model = keras.Sequential(
            [keras.Input((1,), dtype="string"), words, layers.Dense(1, "sigmoid")]
        )
        model.compile(keras.optimizers.SGD(1.0), "bce")
        model.fit(REVIEWS, LIKED, epochs=30, verbose=0)
        want = model.predict(REVIEWS, verbose=0)
        np.testing.assert_array_equal(want.round().ravel(), LIKED)
        model.save("model.keras")
        kerf.export(model, "libmodel.so")
        for file in "model.keras", "./libmodel.so":
            np.testing.assert_allclose(self.predict(file, REVIEWS.astype(str)), want, 1e-5)
        reloaded = keras.models.load_model("model.keras")
        np.testing.assert_allclose(reloaded.predict(REVIEWS, verbose=0), want, 1e-5)

    def test_a_new_vocabulary_reaches_a_compiled_step(self):
        lookup = layers.StringLookup(vocabulary=["a", "b"])
        model = keras.Sequential([keras.Input((), dtype="string"), lookup])
        x = np.array(["b", "é"], object)
        np.testing.assert_array_equal(model.predict_on_batch(x), [2, 0])
        lookup.set_vocabulary(["é"])
        np.testing.assert_array_equal(model.predict_on_batch(x), [0, 1])

    def test_a_feature_space_adapts_to_columns(self):
        columns = {
            "age": np.array([1.0, 3, 1, 3]),
            "town": np.array(["Köln", "Köln", "Köln", "York"], object),
        }
        space = keras.utils.FeatureSpace({"age": "float_normalized", "town": "string_categorical"})
        space.adapt(columns)
        want = [[-1, 0, 1, 0], [1, 0, 1, 0], [-1, 0, 1, 0], [1, 0, 0, 1]]
        np.testing.assert_allclose(space(columns), want)
        space.save("space.keras")
        np.testing.assert_allclose(kerf.load("space.keras").predict(columns), want)

    def test_a_python_function_is_refused_by_name(self):
        words = layers.TextVectorization(standardize=str.upper, vocabulary=["A"])
        with self.assertRaisesRegex(kerf.Error, "standardize.*upper|upper.*standardize"):
            words(REVIEWS)
