"""The four jobs of docs/data.md, by that page's own commands."""

import csv
import shutil
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from cli_case import KERF, CliCase, code_blocks, import_kerf, needs
from data_files import column, write_table, write_wav
from workspace import ROOT

PAGE = ROOT / "docs/data.md"
RISKS = {"Leeds": 0.05, "Zürich": 0.95, "東京": 0.05, 'São Paulo, "SP"': 0.95}
PITCHES = {"high": 2400, "low": 300, "middle": 1100}


def write_customers(rng):
    rows = []
    for number in range(600):
        town = rng.choice(list(RISKS))
        age = "" if number % 9 == 0 else rng.integers(18, 80)
        left = "yes" if rng.random() < RISKS[town] else "no"
        rows.append([number, 7000 + number, town, age, rng.uniform(9, 99), number % 3 == 0, left])
    write_table("customers.csv", ",customer_id,town,age,fee,autopay,left", rows)
    new = [
        [True, "=1+1", 20, "zürich", ""],
        [False, "b", 50, "東京", 30],
        [False, "c", 5, "Oslo", 61],
    ]
    write_table("new.csv", "autopay,customer_id,fee,town,age", new)
    return np.mean([row[3] for row in rows if row[3] != ""])


@needs("gcc")
class Walkthroughs(CliCase):
    def follow(self, job):
        shutil.copytree(ROOT / "examples/data", ".", dirs_exist_ok=True)
        (commands,) = (block for block in code_blocks(PAGE, "sh") if f"{job}.json" in block)
        commands = commands.replace("kerf train", "kerf train --seed 1")
        commands = commands.replace("gcc", "gcc -std=c99 -Wall -Wextra -Werror -Wl,-rpath,$PWD")
        return self.call("bash", "-ec", f"PATH={KERF.parent}:$PATH\nexec 2>&1\n{commands}")

    def test_a_churn_table_to_a_function_that_takes_the_town(self):
        mean_age = write_customers(np.random.default_rng(0))
        said = self.follow("churn")
        self.assertIn('"customer_id" differs in each row', said)
        self.assertEqual(column("scores.csv", "customer_id"), ["'=1+1", "b", "c"])
        self.assertEqual(column("scores.csv", "class")[:2], ["yes", "no"])
        scores = np.array(column("scores.csv", "yes"), float)
        people = [
            ("nan", 20, 1, "Zürich"),
            (30, 50, 0, "東京"),
            (61, 5, 0, ""),
            (mean_age, 20, 1, "zürich"),
        ]
        got = [float(self.call("./churn", *person)) for person in people]
        np.testing.assert_allclose(got, scores[[0, 1, 2, 0]], atol=1e-5)
        measures = self.kerf("evaluate", "churn.keras", "--data", "customers.csv").split()
        self.assertGreater(float(measures[measures.index("accuracy:") + 1]), 0.9)

    def test_a_quantized_model_still_finds_its_columns_and_names_its_classes(self):
        x = np.random.default_rng(0).normal(size=(400, 2))
        write_table("train.csv", "a,b,side", [[a, b, "left" if a < 0 else "right"] for a, b in x])
        write_table("swapped.csv", "b,a", [[2, -2], [-2, 2]])
        config = self.sequential(
            [None, 2],
            *[("Dense", {"units": 64})] * 2,
            ("Dense", {"units": 2, "activation": "softmax"}),
        )
        flags = (
            "--data",
            "train.csv",
            "--target",
            "side",
            "--loss",
            "sparse_categorical_crossentropy",
            "--epochs",
            5,
        )
        self.kerf("train", config, *flags, "--output", "model.keras")
        self.kerf("quantize", "model.keras", "--calibrate", "train.csv", "--output", "int8.onnx")
        self.kerf("convert", "int8.onnx", "--output", "copy.onnx")
        self.kerf("run", "copy.onnx", "--input", "swapped.csv", "--output", "sides.csv")
        self.assertEqual(column("sides.csv", "class"), ["left", "right"])

    def test_the_same_table_from_python(self):
        write_customers(np.random.default_rng(0))
        model = import_kerf().load(ROOT / "examples/data/churn.json", allow_fresh_weights=True)
        model.compile(loss="bce")
        names = {"model": model}
        with self.assertWarns(UserWarning):
            exec(*code_blocks(PAGE, "python"), names)
        self.assertEqual(names["model"].schema["categories"], {"town": sorted(RISKS)})
        names["model"].save("churn.keras")
        self.kerf("run", "churn.keras", "--input", "new.csv", "--output", "scores.npy")
        np.testing.assert_allclose(names["scores"], np.load("scores.npy"), atol=1e-6)

    def test_dated_readings_to_a_forecaster(self):
        rng, hours = np.random.default_rng(1), np.arange(24 * 40 + 1)
        warmth = rng.normal(size=len(hours))
        load = np.sin(2 * np.pi * hours / 24) + 0.3 * np.roll(warmth, 1)
        moments = [datetime(2024, 1, 1) + timedelta(hours=int(hour)) for hour in hours]
        dates = [f"{moment:%d/%m/%Y %H:%M}" for moment in moments]
        rows = [[dates[i], warmth[i], load[i]] for i in rng.permutation(len(hours) - 1)]
        write_table("readings.csv", "when,warmth,load", rows)
        self.follow("demand")
        self.assertEqual(column("forecast.csv", "when"), dates[11:-1])
        errors = np.array(column("forecast.csv", "y0"), float) - load[12:]
        self.assertLess(np.std(errors[-150:]), 0.3 * np.std(np.diff(load)))

    def test_reviews_to_a_function_that_takes_a_sentence(self):
        rng = np.random.default_rng(2)
        words = {"good": ["Superb!", "lovely,", "génial"], "bad": ["DULL.", "awful", "ひどい"]}
        filler = ["the", "film", "was", "a", "plot", "and", "rather"]
        rows = [
            [" ".join(rng.permutation([*rng.choice(filler, 3), *rng.choice(words[o], 2)])), o]
            for o in rng.choice(list(words), 1500)
        ]
        write_table("reviews.csv", "review,opinion", rows)
        self.follow("reviews")
        reviews = ["The cast was LOVELY", "dull, dull", "ひどい plot", "a film génial"]
        opinions, scores = np.reshape(self.call("./reviews", *reviews).split(), (-1, 2)).T
        self.assertEqual(list(opinions), ["good", "bad", "bad", "good"])
        want = self.predict("reviews.keras", np.array(reviews)[:, None], "--backend", "reference")
        np.testing.assert_allclose(scores.astype(float), want.ravel(), atol=1e-5)

    def test_sounds_to_a_streaming_keyword_spotter(self):
        rng = np.random.default_rng(3)

        def say(word):
            sound, start = rng.normal(0, 0.01, 4000), rng.integers(0, 2400)
            pitch = PITCHES[word] * rng.uniform(0.95, 1.05)
            sound[start : start + 1500] += 0.5 * np.sin(2 * np.pi * pitch * np.arange(1500) / 8000)
            return sound.astype("float32")

        for word in PITCHES:
            Path("sounds", word).mkdir(parents=True)
            for take in range(40):
                write_wav(f"sounds/{word}/{take}.wav", say(word), 8000)
        self.follow("keywords")
        spoken = ["low", "high", "middle", "high"]
        clips = np.stack([say(word) for word in spoken])
        done = subprocess.run("./keywords", input=clips.tobytes(), capture_output=True, check=True)
        heard = list(csv.reader(done.stdout.decode().splitlines(), delimiter=" "))[15::16]
        self.assertEqual([word for word, _ in heard], spoken)
        want = self.predict("keywords.keras", clips[:1, :, None], "--backend", "reference")
        self.assertAlmostEqual(float(heard[0][1]), want.max(), delta=1e-4)
