"""Inputs past the stated limits are refused, in little memory, by a message that says why."""

import gzip
import json
import os
import resource
import struct
import subprocess
import zipfile
import zlib
from pathlib import Path

import numpy as np
from cli_case import KERF, CliCase
from workspace import ROOT

MOST_MEMORY = 2 * 10**9
DENSE = "Dense", {"units": 1}


def tensor(layer, call=0):
    history = {"keras_history": [layer, call, 0]}
    return {"args": [{"class_name": "__keras_tensor__", "config": history}], "kwargs": {}}


def twice(inner, calls=2):
    """A model that calls `inner` and then calls it again."""
    start = {"class_name": "InputLayer", "name": "x", "config": {"batch_shape": [None, 1]}}
    nodes = [tensor("x"), *(tensor("inner", call) for call in range(calls - 1))]
    layers = [start, inner | {"name": "inner", "inbound_nodes": nodes}]
    end = ["inner", calls - (inner["class_name"] != "Functional"), 0]
    config = {"layers": layers, "input_layers": ["x", 0, 0], "output_layers": end}
    return {"class_name": "Functional", "config": config}


def npy_header(shape):
    text = repr({"descr": "|u1", "fortran_order": False, "shape": shape}).encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text


class Limits(CliCase):
    def assert_over_limit(self, arguments, *words):
        def cap():
            resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))

        command = [KERF, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, check=False)
        self.assertEqual(done.returncode, 1, done.stderr)
        for word in words:
            self.assertIn(word, done.stderr)

    def assert_config_is_over_limit(self, text, *words):
        Path("big.json").write_text(text)
        self.assert_over_limit(["summary", "big.json"], "big.json", *words)

    def assert_data_is_over_limit(self, name, *words):
        model = self.with_weights(self.sequential([None, 1], DENSE), np.ones((1, 1)), np.ones(1))
        self.assert_over_limit(["run", model, "--input", name, "--output", "y.npy"], name, *words)

    def test_nesting(self):
        self.assert_config_is_over_limit('{"a": ' * 10**6, "256 levels")

    def test_text_of_a_config(self):
        self.assert_config_is_over_limit("{" + " " * (65 << 20), "limit is 64")

    def test_values_of_a_config(self):
        self.assert_config_is_over_limit('{"a": [' + "0," * 10**7 + "0]}", "limit of 8000000")

    def test_keys_take_no_quadratic_time(self):
        keys = json.dumps(dict.fromkeys(range(500_000), 0))
        self.assert_config_is_over_limit(keys, "not a Keras model")

    def test_models_that_nest_into_a_vast_one(self):
        model = {"class_name": "ReLU", "config": {}}
        for depth in range(50):
            model = twice(model)
            if depth == 3:
                Path("sound.json").write_text(json.dumps(model))
                self.kerf("summary", "sound.json")
        self.assert_config_is_over_limit(json.dumps(model), "limit of 200000")

    def test_axes(self):
        self.assert_over_limit(["summary", self.sequential([1] * 33, DENSE)], "limit is 32")
        Path("x.npy").write_bytes(npy_header((1,) * 33) + b"\0")
        self.assert_data_is_over_limit("x.npy", "limit is 32")

    def test_elements(self):
        config = self.sequential([None, 2**40, 2**40], DENSE)
        self.assert_over_limit(["summary", config], "too many elements")
        Path("x.npy").write_bytes(npy_header((0, 2**40, 2**40)))
        self.assert_data_is_over_limit("x.npy", "too many elements")

    def test_a_window(self):
        config = self.sequential([None, 9, 1], ("MaxPooling1D", {"pool_size": 2**62}))
        self.assert_over_limit(["summary", config], "pool_size", "limit is")

    def test_numbers_that_would_be_spelled_out(self):
        dense = {"class_name": "Dense", "config": {"units": 1}}
        for name, options, limit in (
            ("Resizing", {"height": 2**30, "width": 1}, 2**20),
            ("SpectralNormalization", {"layer": dense, "power_iterations": 2**30}, 2**16),
            ("IntegerLookup", {"vocabulary": [1], "num_oov_indices": 2**30}, 2**16),
            ("Conv2DTranspose", {"filters": 1, "kernel_size": 1, "strides": 2**12}, 2**16),
        ):
            config = self.sequential([None, 1, 1, 1], (name, options))
            self.assert_over_limit(["bench", config, "--threads", 1], f"limit is {limit}")

    def test_a_zip_that_unpacks_to_too_much(self):
        with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("x0.npy", npy_header((600 << 20,)) + bytes(600 << 20))
        self.assert_data_is_over_limit("x.npz", "600 MiB", "without compression")

    def test_a_gzip_that_unpacks_to_too_much(self):
        Path("x.gz").write_bytes(
            gzip.compress(b"\0\0\x08\1" + struct.pack(">I", 2**31) + bytes(9999))
        )
        self.assert_data_is_over_limit("x.gz", "2048 MiB")

    def test_hdf5_that_unpacks_to_too_much_or_wants_a_plugin(self):
        for name, words in ("hollow", "16384 MiB"), ("filtered", "filter 32000"):
            weights = ROOT / f"tests/formats/data/{name}.weights.h5"
            config = self.sequential([None, 1], DENSE)
            self.assert_over_limit(["summary", config, "--weights", weights], name, words)

    def test_pixels(self):
        def chunk(body):
            return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

        header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 10**5, 10**5, 8, 0, 0, 0, 0))
        Path("x.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
        image = np.ones((1, 1, 1, 1))
        model = self.with_weights(self.sequential([None, 1, 1, 1], DENSE), image, image)
        self.assert_over_limit(["run", model, "--input", "x.png", "--output", "y.npy"], "limit is")

    def test_regions(self):
        Path("x.kir").write_text("func () {" + "%0 = prepare : f32[] () {" * 10**5)
        self.assert_over_limit(["opt", "x.kir"], "nest too deeply")

    def test_memory_for_weights_and_for_a_batch(self):
        config = self.sequential([None, 2**16], ("Dense", {"units": 2**16}))
        self.assert_over_limit(["bench", config, "--threads", 1], "Out of memory", "16384 MiB")
        config = self.sequential([None, 1], ("RepeatVector", {"n": 2**32}))
        self.assert_over_limit(["bench", config, "--threads", 1], "Out of memory", "16384 MiB")


class OtherFiles(CliCase):
    def test_a_vocabulary_is_never_read_from_a_path(self):
        Path("secret.txt").write_text("1234567\n")
        self.sequential([None, 1], ("IntegerLookup", {"vocabulary": "secret.txt"}))
        done = self.attempt(KERF, "summary", "model.json")
        self.assertEqual(done.returncode, 1)
        self.assertIn("vocabulary", done.stderr)
        self.assertNotIn("1234567", done.stdout + done.stderr)

    def test_a_member_of_a_folder_is_a_plain_file(self):
        Path("folder").mkdir()
        os.mkfifo("folder/config.json")
        self.assert_refused(["summary", "folder"], "not a plain file")

    def test_a_library_is_loaded_only_under_a_librarys_name(self):
        model = self.with_weights(self.sequential([None, 1], DENSE), np.ones((1, 1)), np.ones(1))
        self.kerf("compile", model, "--output", "libline.so", "--cpu", "native")
        Path("libline.so").rename("line.keras")
        self.assert_refused(
            ["run", "line.keras", "--input", "step.npz", "--output", "y.npy"], "not a Keras"
        )
