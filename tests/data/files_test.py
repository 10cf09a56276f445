"""Dates, windows, gaps and sound, as people's files have them."""

import json
import struct
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from cli_case import KERF, CliCase, import_kerf
from data_files import column, write_table, write_wav

SPELLINGS = [
    "%Y-%m-%d %H:%M",
    "%Y-%m-%dT%H:%M:%S+01:00",
    "%Y/%m/%d %H:%M:%S",
    "%d/%m/%Y %H:%M",
    "%-m/%-d/%y %-I:%M %p",
    "%d.%m.%Y %H:%M",
    "%d-%b-%y %H:%M",
    "%b %-d, %Y %H:%M",
]


class Frame:
    """As much of a DataFrame as Kerf uses, for one column with no gaps."""

    def __init__(self, **column):
        self.columns, (self.values,) = list(column), column.values()

    def __getitem__(self, place):
        return self

    def to_numpy(self, dtype=None, copy=None):
        return np.array(self.values)

    __array__ = to_numpy

    def notna(self):
        return True


class Files(CliCase):
    def model(self, shape, *layers):
        config = self.sequential([None, *shape], *layers or [("Identity", {})])
        model = import_kerf().load(config, allow_fresh_weights=True)
        model.save("model.keras")
        model.compile(loss="mse")
        return model

    def forecaster(self, shape, outputs=1):
        return self.model(shape, ("Flatten", {}), ("Dense", {"units": outputs}))

    def test_dates_in_any_spelling_order_the_rows(self):
        moments = [datetime(2023, 12, 20, 5) + timedelta(hours=61 * i) for i in range(40)]
        order = np.random.default_rng(0).permutation(40)
        for spelling in SPELLINGS:
            write_table("t.csv", "when,n", [[moments[i].strftime(spelling), i] for i in order])
            got = self.model([1, 1]).read("t.csv", date="when")
            np.testing.assert_array_equal(got.ravel(), np.arange(40), spelling)
        np.testing.assert_array_equal(self.model([1]).read("t.csv", date="when").ravel(), order)

    def test_two_digit_years_are_refused_where_they_are_ambiguous(self):
        for dates, cause in (
            (["24-01-29", "24-01-30", "24-01-31"], "first or last"),
            (["31/12/67", "31/12/68", "31/12/69"], "either century"),
        ):
            write_table("t.csv", "when,n", [[date, 1] for date in dates])
            with self.assertRaisesRegex(ValueError, cause):
                self.model([1]).read("t.csv", date="when")

    def test_gaps_between_dates_are_noted(self):
        write_table("t.csv", "when,n", [[f"2024-01-{day:02}", day] for day in (1, 2, 3, 9, 10)])
        with self.assertWarnsRegex(UserWarning, '"2024-01-03" to "2024-01-09"'):
            self.model([2, 1]).read("t.csv", date="when")

    def test_calendar_features_are_the_phases_of_the_date(self):
        write_table("t.csv", "when,n", [["2024-04-03T06:00-08:00", 7]])  # A Wednesday.
        got = self.model([7]).read("t.csv", date="when", calendar=["hour", "weekday", "month"])
        waves = [f(2 * np.pi * phase) for phase in (1 / 4, 2 / 7, 3 / 12) for f in (np.sin, np.cos)]
        np.testing.assert_allclose(got, [[7, *waves]], atol=1e-6)

    def test_dates_that_are_ambiguous_wrong_or_repeated_are_named(self):
        self.model([1, 1])
        run = ["run", "model.keras", "--input", "t.csv", "--date", "when", "--output", "y.csv"]
        write_table("t.csv", "when,n", [["01/02/2024", 1], ["02/01/2024", 2]])
        self.assert_refused(run, "t.csv", "Line 2", "day or the month", "--date-order")
        for order, first in ("dmy", "02/01/2024"), ("mdy", "01/02/2024"):
            self.kerf(*run, "--date-order", order)
            self.assertEqual(column("y.csv", "when")[0], first)
        write_table("t.csv", "when,n", [["2024-02-28", 1], ["2024-02-30", 2]])
        self.assert_refused(run, "Line 3", "2024-02-30")
        self.model([2, 1])
        write_table("t.csv", "when,n", [["2024-02-28", 1], ["2024-02-28", 2]])
        self.assert_refused(run, "Lines 2 and 3", "same date")

    def test_windows_are_those_of_timeseries_dataset_from_array(self):
        rows = np.arange(20).reshape(10, 2)
        write_table("t.csv", "a,b", rows)
        windows = np.stack([rows[start : start + 3] for start in range(6)])
        x, y = self.forecaster([3, 2]).read("t.csv", "train", targets="b", horizon=2)
        np.testing.assert_array_equal(x, windows)
        np.testing.assert_array_equal(y.ravel(), rows[4:, 1])
        x, y = self.forecaster([3, 1], 2).read("t.csv", "train", targets="b", horizon=2)
        np.testing.assert_array_equal(x, windows[..., :1])
        np.testing.assert_array_equal(y, np.stack([rows[3:9, 1], rows[4:, 1]], 1))

    def test_validation_takes_the_latest_rows(self):
        write_table("t.csv", "day,a,y", [[f"2024-01-{20 - i}", 0, 9 * (i < 2)] for i in range(8)])
        self.forecaster([1])
        flags = "--date", "day", "--target", "y", "--validation-split", 0.25, "--history", "h.json"
        self.kerf(
            "train",
            "model.keras",
            "--data",
            "t.csv",
            "--loss",
            "mae",
            *flags,
            "--output",
            "o.keras",
        )
        self.assertEqual(json.loads(Path("h.json").read_text()), {"loss": [0], "val_loss": [9]})

    def test_a_filling_is_learnt_from_the_training_rows_and_kept(self):
        write_table(
            "t.csv", "a,b,c,y", [[1, "NA", 0, 0], ["", 2, 0, 0], [5, 2, 0, ""], [900, 2, 0, 0]]
        )
        model = self.forecaster([3])
        with self.assertWarns(UserWarning):
            x, _ = model.read("t.csv", "train", targets="y", fills={"B": -1}, validation_split=0.25)
        np.testing.assert_array_equal(x, [[1, -1, 0], [3, 2, 0], [900, 2, 0]])
        model.save("filled.keras")
        write_table("new.csv", "c,b,a", [[4, "", ""]])
        np.testing.assert_array_equal(
            import_kerf().load("filled.keras").read("new.csv"), [[3, -1, 4]]
        )
        write_table("new.csv", "c,b,a", [["", 1, 1]])
        self.assert_refused(
            ["run", "filled.keras", "--input", "new.csv", "--output", "-"], '"c"', "empty"
        )

    def test_a_sound_goes_through_an_effect_whole(self):
        sound = np.random.default_rng(0).integers(-9999, 9999, (1000, 2)) / 32768
        write_wav("dry.WAV", sound, 22050)
        for length in None, 300:
            self.model([length, 1], ("Rescaling", {"scale": 0.5}))
            self.kerf("run", "model.keras", "--input", "dry.WAV", "--output", "wet.wav")
            got = self.model([None, 1]).read("wet.wav")
            np.testing.assert_allclose(got.ravel(), sound.mean(1) / 2, atol=1e-7)

    def test_a_sound_that_is_resampled_keeps_its_duration(self):
        write_wav("in.wav", np.linspace(0, 0.5, 150), 8000)
        self.model([100, 1], ("UpSampling1D", {"size": 2}))
        self.kerf("run", "model.keras", "--input", "in.wav", "--output", "out.wav")
        self.assertEqual(int.from_bytes(Path("out.wav").read_bytes()[24:28], "little"), 16000)
        got = self.model([None]).read("out.wav")
        np.testing.assert_allclose(got.ravel(), np.linspace(0, 0.5, 150).repeat(2), atol=1e-4)

    def test_no_sound_is_padded_cut_or_left_out_in_silence(self):
        Path("sounds").mkdir()
        for name, length in ("a", 100), ("b", 900):
            write_wav(f"sounds/{name}.wav", np.full(length, 0.5), 8000)
        Path("sounds/c.flac").touch()
        run = ["run", "model.keras", "--output", "y.npy", "--input"]
        self.model([None, 1], ("GlobalAveragePooling1D", {}))
        self.assert_refused([*run, "sounds"], "differ in length", "--batch-size", "c.flac")
        self.kerf(*run, "sounds", "--batch-size", 1)
        np.testing.assert_allclose(np.load("y.npy"), [[0.5], [0.5]], 1e-5)
        self.model([100])
        self.assertIn('b.wav" has 900', self.attempt(KERF, *run, "sounds").stderr)
        Path("short.wav").write_bytes(Path("sounds/b.wav").read_bytes()[:444])
        self.assert_refused([*run, "short.wav"], "cut short")

    def test_a_bitmap_has_its_palettes_colours(self):
        header = struct.pack("<2sI4xIIiiHHI20x", b"BM", 66, 62, 40, 2, 1, 1, 8, 0)
        Path("a.bmp").write_bytes(header + bytes([1, 2, 3, 0, 4, 5, 6, 0]) + bytes([1, 0, 0, 0]))
        self.assertEqual(self.model([1, 2, 3]).read("a.bmp").tolist(), [[[[6, 5, 4], [3, 2, 1]]]])

    def test_a_category_that_is_a_number_matches_however_it_is_spelled(self):
        write_table("t.csv", "zip,y", [[1, 0], [2, 1], [30, 2]])
        with self.assertWarns(UserWarning):
            model = self.forecaster([3]).with_encoder("t.csv", targets="y", categories="zip")
        write_table("new.csv", "zip", [["1.0"], ["30.00"]])
        self.assertEqual(np.ravel(model.read("new.csv")).tolist(), ["1", "30"])
        frame = Frame(zip=[30.0, 7.0])
        with self.assertWarnsRegex(UserWarning, 'such as "7.0"'):
            self.assertEqual(model.predict(frame)[0], model.predict(model.read("new.csv"))[1])

    def test_a_trained_model_gets_no_new_layer_even_without_its_optimizer(self):
        write_table("t.csv", "town,age,y", [["a", 1, 0], ["b", 2, 1]] * 3)
        model = self.model([4], ("Dense", {"units": 1}))
        model.set_weights([np.ones((4, 1)), np.ones(1)])
        with self.assertRaisesRegex(ValueError, "was trained on 4"):
            model.with_encoder("t.csv", targets="y")

    def test_numbers_are_standardized_before_a_new_layer(self):
        write_table("t.csv", "town,fee,y", [["a", 1000, 0], ["b", 3000, 1]] * 3)
        layers = ("Normalization", {}), ("Dense", {"units": 1})
        for width, standardizes in (2, True), (3, False):
            with self.assertWarns(UserWarning):
                model = self.model([width], *layers).with_encoder("t.csv", targets="y")
            self.assertEqual('"standardized"' in model.to_json(), standardizes)

    def test_logits_get_a_warning_or_their_own_loss(self):
        self.model([2])
        np.savez("data.npz", x0=[[3.0, -1.0]], y0=[1])
        evaluate = ["evaluate", "model.keras", "--data", "data.npz", "--loss"]
        for loss in "crossentropy", "ce", "sparse_categorical_crossentropy":
            self.assertIn("--from-logits", self.attempt(KERF, *evaluate, loss).stderr)
            done = self.attempt(KERF, *evaluate, loss, "--from-logits")
            self.assertEqual(done.stderr, "")
            self.assertAlmostEqual(float(done.stdout.split()[1]), np.log1p(np.exp(4)), 4)
        self.assert_refused([*evaluate, "mse", "--from-logits"], "cross-entropy")
        self.assert_refused([*evaluate, "ce", "--from-logits", "--metric", "recall"], "softmax")

    def test_metrics_read_logits_where_the_loss_does(self):
        self.model([1])
        logits = np.array([[-0.4], [-0.1], [0.1], [0.4]])
        np.savez("data.npz", x0=logits, y0=1.0 * (logits > 0))
        flags = ["--data", "data.npz", "--loss", "bce", "--from-logits", "--json"]
        perfect = "accuracy", "binary_accuracy", "recall", "precision", "auc"
        flags += [f"--metric={name}" for name in (*perfect, "binary_crossentropy")]
        logs = json.loads(self.kerf("evaluate", "model.keras", *flags))
        self.assertEqual([logs[name] for name in perfect], [1] * 5)
        for name in "loss", "binary_crossentropy":
            self.assertAlmostEqual(logs[name], np.log1p(np.exp(-abs(logits))).mean(), 5)

    def test_a_files_own_metrics_read_logits_too(self):
        model = self.model([1])
        model.compile(loss="bce", metrics=["accuracy"], weighted_metrics=["recall"])
        model.save("model.keras")
        logits = np.array([[-0.4], [0.1], [0.7]])
        np.savez("data.npz", x0=logits, y0=1.0 * (logits > 0))
        flags = ["--data", "data.npz", "--loss", "bce", "--from-logits", "--json"]
        logs = json.loads(self.kerf("evaluate", "model.keras", *flags))
        self.assertEqual((logs["accuracy"], logs["recall"]), (1, 1))

    def test_a_config_takes_the_schema_of_its_weights(self):
        self.model([2], ("Dense", {"units": 1}))
        write_table("t.csv", "a,b,y", [[1, 20, 0], [3, 50, 1]])
        write_table("swapped.csv", "b,a", [[20, 1], [50, 3]])
        flags = ["--data", "t.csv", "--target", "y", "--loss", "mse", "--output", "fit.keras"]
        self.kerf("train", "model.keras", *flags)
        for part in "fit.json", "fit.weights.h5":
            self.kerf("convert", "fit.keras", "--output", part)
        for weights in "fit.weights.h5", "fit.keras":
            model = import_kerf().load("fit.json", weights=weights)
            np.testing.assert_array_equal(model.read("swapped.csv"), [[1, 20], [3, 50]])

    def test_a_normalization_that_was_never_adapted_is_named(self):
        self.model([1], ("Normalization", {"name": "scale"}), ("Dense", {"units": 1}))
        np.savez("data.npz", x0=[[3.0], [9.0]], y0=[1, 2])
        train = KERF, "train", "model.keras", "--data", "data.npz", "--loss", "mse", "--output"
        self.assertIn('"scale" has no mean', self.attempt(*train, "a.keras").stderr)
        self.assertNotIn("Warning", self.attempt(*train, "b.keras", "--adapt").stderr)

    def test_a_run_that_goes_on_appends_to_its_log_and_checks_its_classes(self):
        write_table("t.csv", "a,y", [[1, "cat"], [2, "dog"]])
        self.forecaster([1], 2)
        train = ["train", "model.keras", "--data", "t.csv", "--target", "y", "--csv-log", "log.csv"]
        train += ["--loss", "crossentropy", "--output", "model.keras"]
        self.kerf(*train)
        self.kerf(*train, "--initial-epoch", 1, "--epochs", 2)
        self.assertEqual(column("log.csv", "epoch"), ["0", "1"])
        self.assert_refused([*train, "--class-weight", "2=5"], "2 classes")

    def test_sounds_that_do_not_fit_are_named(self):
        Path("sounds").mkdir()
        self.model([10])
        for name, rate in ("a", 8000), ("b", 44100):
            write_wav(f"sounds/{name}.wav", np.zeros(10), rate)
        run = ["run", "model.keras", "--input", "sounds", "--output", "y.npy"]
        self.assert_refused(run, "b.wav", "44100", "Resample")
        Path("sounds/b.wav").write_bytes(Path("sounds/a.wav").read_bytes()[:20])
        self.assert_refused(run, "b.wav")

    def test_a_summary_marks_the_layers_that_cannot_run(self):
        self.sequential(
            [None, 3], ("Dense", {"units": 2, "name": "known"}), ("Mine", {"name": "odd"})
        )
        lines = self.kerf("summary", "model.json").splitlines()
        marks = {line[2:].split()[0]: line[0] for line in lines if "(" in line}
        self.assertEqual([marks["known"], marks["odd"]], [" ", "*"])


def test_weights_find_the_config_beside_them(self):
    model = self.forecaster([3])
    model.save_weights("model.weights.h5")
    x = np.ones((2, 3), "float32")
    np.testing.assert_allclose(self.predict("model.weights.h5", x), model.predict(x), 1e-6)
