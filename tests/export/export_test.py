"""`kerf compile`, and the libraries that it makes, from C."""

import ctypes
import gzip
import json
import re
import shutil
from pathlib import Path

import numpy as np
from cli_case import KERF, CliCase, import_kerf, needs
from workspace import ROOT, TOOLCHAIN

HERE = Path(__file__).resolve().parent
EXAMPLES = ROOT / "examples/export"
GCC = "gcc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I."
BESIDE = "-L.", "-Wl,-rpath,$ORIGIN"
CROSS_ENTROPY = "--loss", "sparse_categorical_crossentropy"
NASTY = 'a"b */ /* c\n#error é\\ ??/'


def lines(rows):
    return "\n".join(" ".join(f"{number:g}" for number in np.ravel(row)) for row in rows) + "\n"


def digits():
    """Alpaydin and Kaynak's, from scikit-learn: 64 pixels and a label in each row."""
    with gzip.open(next(TOOLCHAIN.glob("lib/python3.??/*/sklearn/*/data/digits.csv.gz"))) as file:
        return np.loadtxt(file, delimiter=",")


@needs("gcc")
class ExamplesTest(CliCase):
    def train_digits(self, model, rows, *flags):
        np.savez("digits.npz", x0=rows[:, :64], y0=rows[:, 64])
        self.kerf("train", model, "--data", "digits.npz", "--seed", 1, *CROSS_ENTROPY, *flags)

    def test_a_c_program_classifies_with_system_libraries_alone(self):
        train, test = digits()[::2], digits()[1::2]
        flags = "--epochs", 30, "--learning-rate", 0.005, "--output", "digits.keras"
        self.train_digits(EXAMPLES / "digits.json", train, *flags)
        self.kerf("compile", "digits.keras", "--output", "libdigits.so")
        self.call(*GCC, EXAMPLES / "classify.c", "-o", "classify", *BESIDE, "-ldigits")
        answers = np.array(self.call("./classify", stdin=lines(test[:, :64])).split(), int)
        self.assertGreater(np.mean(answers == test[:, 64]), 0.9)
        reference = self.predict("digits.keras", test[:, :64], "--backend", "reference")
        np.testing.assert_array_equal(answers, reference.argmax(1))
        needed = set(re.findall(r"(\S+) =>", self.call("ldd", "./classify")))
        self.assertEqual(needed, {"libdigits.so", "libc.so.6", "libm.so.6", "libpthread.so.0"})

    def test_a_stream_goes_through_a_stateful_gru_and_starts_again(self):
        wave = np.sin(np.arange(41) / 3).round(4)
        np.savez("wave.npz", x0=wave[:-1, None, None], y0=wave[1:, None])
        flags = "--loss", "mse", "--batch-size", 1, "--no-shuffle", "--output", "forecast.keras"
        self.kerf("train", EXAMPLES / "forecast.json", "--data", "wave.npz", *flags)
        self.kerf("compile", "forecast.keras", "--output", "libforecast.a")
        self.call(*GCC, EXAMPLES / "stream.c", "-o", "stream", "libforecast.a", "-lm", "-pthread")
        got = np.array(self.call("./stream", stdin=f"{lines(wave)}\n{lines(wave)}").split(), float)
        flags = "--batch-size", 1, "--backend", "reference"
        want = self.predict("forecast.keras", wave[:, None, None], *flags).ravel()
        np.testing.assert_allclose(got, np.tile(want, 2), atol=1e-5)

    def test_fine_tuning_on_the_device_matches_kerf_train(self):
        rows = digits()[:640]
        flags = "--optimizer", "adam", "--output", "start.keras"
        self.train_digits(EXAMPLES / "digits.json", rows[::-1], *flags)
        flags = "--no-shuffle", "--batch-size", 16, "--history", "h.json", "--output", "host.keras"
        self.train_digits("start.keras", rows, *flags)
        self.kerf("compile", "start.keras", "--train", "--batch-size", 16, "--output", "digits.o")
        self.call(*GCC, EXAMPLES / "fine_tune.c", "-o", "tune", "digits.o", "-lm", "-pthread")
        losses = np.array(self.call("./tune", stdin=lines(rows)).split(), float)
        want = float(re.findall(r"[\d.]+", Path("h.json").read_text())[0])
        self.assertAlmostEqual(losses.mean(), want, delta=1e-4)

        # A further epoch shows that the optimizer's state came back too.
        self.kerf("convert", "start.keras", "--state", "digits.state", "--output", "device.keras")
        for name in "host.keras", "device.keras":
            self.train_digits(name, rows, "--no-shuffle", "--output", name)
        x = rows[:, :64]
        np.testing.assert_allclose(
            self.predict("device.keras", x), self.predict("host.keras", x), atol=1e-4
        )
        convert = ["convert", "start.keras", "--state", "digits.state", "--output", "bad.keras"]
        self.assert_refused([*convert, "--optimizer", "sgd"], "digits.state", "optimizer")
        Path("digits.state").write_bytes(Path("digits.state").read_bytes()[:999])
        self.assert_refused(convert, "digits.state", "cut short")


class LibraryTest(CliCase):
    def dense(self, seed=0, names=("in", "out"), model="model", activation="tanh"):
        inputs = "InputLayer", {"name": names[0]}
        dense = "Dense", {"units": 256, "activation": activation, "name": names[1]}
        config = self.sequential([None, 256], inputs, dense, name=model)
        return self.with_weights(config, np.ones((1, 256)), np.ones((1, 256)), seed)

    @needs("gcc")
    def test_keeps_its_contract(self):
        for activation, name in ("relu", "libother.a"), ("tanh", "libmodel.so"):
            model = self.dense(activation=activation)
            self.kerf("compile", model, "--external-weights", "--output", name)
        self.call(*GCC, HERE / "contract.c", "-o", "contract", *BESIDE, "-lmodel", "-pthread")
        self.call("./contract")
        x = np.float32(np.arange(19 * 256) % 97).reshape(19, 256) / 97
        want = self.predict("model.keras", x, "--backend", "reference")
        np.testing.assert_allclose(np.fromfile("y.bin", np.float32), want.ravel(), atol=1e-5)
        got = self.predict("libmodel.so", x, "--weights", "model.weights")
        np.testing.assert_allclose(got, want, atol=1e-5)
        self.assert_refused(["bench", "libmodel.so"], "--weights")
        self.assert_refused(["summary", "libmodel.so"], "compiled library")

    def test_replaces_no_file_beside_it_that_kerf_did_not_write(self):
        command = ["compile", self.dense(), "--cpu", "native", "--output", "libmodel.a"]
        for name in "model.h", "model.weights":
            Path(name).write_text("/* The model, by hand. */")
            self.assert_refused([*command, "--external-weights"], name, "did not write")
            self.assertEqual(Path(name).read_text(), "/* The model, by hand. */")
            Path(name).unlink()

    def test_has_a_state_that_only_its_own_model_takes(self):
        def save(name, frozen=1, trained=1, activation="tanh", optimizer="adam"):
            layers = {"units": 1, "trainable": False, "activation": activation}, {"units": 1}
            config = self.sequential([None, 1], *(("Dense", layer) for layer in layers), name=name)
            model = import_kerf().load(config, allow_fresh_weights=True)
            model.set_weights([[[frozen]], [0], [[trained]], [0]])
            model.compile(optimizer, "mse")
            model.save(f"{name}.keras")
            return ["convert", f"{name}.keras", "--state", "own.state", "--output", "out.keras"]

        save("own", trained=3)
        self.kerf("compile", "own.keras", "--train", "--cpu", "native", "--output", "libown.so")
        library, header = ctypes.CDLL("./libown.so"), Path("own.h").read_text()
        workspace, state = (
            ctypes.create_string_buffer(int(re.search(rf"OWN_{name}_BYTES (\d+)", header)[1]))
            for name in ("WORKSPACE", "STATE")
        )
        library.own_init(workspace, ctypes.c_size_t(len(workspace)), None)
        library.own_reset(workspace, state)
        Path("own.state").write_bytes(state.raw)

        self.assert_refused(save("other", frozen=2), "another model", "weight 0")
        self.assert_refused(save("other", activation="relu"), "another model", "activation")
        self.assert_refused(save("other", optimizer="adamax"), "another model", "optimizer")
        self.kerf(*save("renamed"))
        np.testing.assert_allclose(self.predict("out.keras", np.ones((1, 1))), 3 * np.tanh(1), 1e-6)

    def test_passes_its_self_test_where_equal_inputs_would_leave_only_rounding(self):
        def layer(kind, name, *sources, **options):
            tensors = [
                {"class_name": "__keras_tensor__", "config": {"keras_history": [source, 0, 0]}}
                for source in sources
            ]
            calls = [{"args": [tensors if len(tensors) > 1 else tensors[0]]}] if sources else []
            config = {"name": name, **options}
            return {"class_name": kind, "name": name, "config": config, "inbound_nodes": calls}

        layers = [layer("InputLayer", name, batch_shape=[None, 300]) for name in "ab"]
        layers.append(layer("Dot", "cosine", "a", "b", axes=1, normalize=True))
        layers.append(layer("Rescaling", "distance", "cosine", scale=-1e4, offset=1e4))
        ends = {"input_layers": [["a", 0, 0], ["b", 0, 0]], "output_layers": ["distance", 0, 0]}
        config = {"class_name": "Functional", "config": {"layers": layers, **ends}}
        Path("model.json").write_text(json.dumps(config))
        import_kerf().load("model.json", allow_fresh_weights=True).export("libmodel.so")
        np.savez("x.npz", a=np.eye(300)[:1], b=np.eye(300)[1:2])
        self.kerf("run", "libmodel.so", "--input", "x.npz", "--output", "y.npy")
        np.testing.assert_allclose(np.load("y.npy"), [[1e4]])

    def test_is_the_same_bytes_each_time(self):
        model = self.dense()
        for name in "libmodel.so", "libmodel.a":
            made = []
            for _ in range(2):
                self.kerf("compile", model, "--output", name)
                made.append((Path(name).read_bytes(), Path("model.h").read_bytes()))
            self.assertEqual(made[0], made[1])

    @needs("gcc")
    def test_has_a_valid_header_whatever_the_names(self):
        layer = NASTY.replace("/", "")  # Keras allows none in a layer's name.
        self.kerf("compile", self.dense(0, (layer, layer + "*"), layer), "--output", "2-b.o")
        body = 'int main(void) { printf("%s", model_2_b_info()->predict->inputs[0].name); }'
        Path("main.c").write_text(f'#include <stdio.h>\n#include "2-b.h"\n{body}\n')
        self.call(*GCC, "main.c", "2-b.o", "-o", "main", "-lm", "-pthread")
        self.assertEqual(self.call("./main"), layer)
        self.assertTrue(Path("2-b.h").read_text().isascii())

    def test_is_refused_with_the_layer_and_the_remedy(self):
        mixing = "Softmax", {"axis": 0, "name": "across"}
        model = self.with_weights(
            self.sequential([None, None, 2], ("Dense", {"units": 2}), mixing),
            *[np.ones((2, 3, 2))] * 2,
        )
        command = ["compile", model, "--output", "libmodel.so"]
        self.assert_refused(command, "every axis but the batch", "--shape x0=")
        self.assert_refused([*command, "--shape", "x0=None,3,2"], "across", "--shape x0=8,3,2")
        command += ["--shape", "x0=4,3,2"]
        self.assert_refused([*command, "--cpu", "neon"], "x86-64-v3")
        self.assert_refused([*command, "--target", "mips"], "aarch64")
        self.assert_refused([*command, "--prefix", "a-b"], "C identifier")
        self.assert_refused([*command, "--backend", "onednn"], "llvm")
        self.assert_refused(["compile", model, "--output", "model.exe"], ".so", ".wasm")
        self.kerf(*command)

    @needs("gcc", "qemu-x86_64")
    def test_chooses_code_that_the_processor_runs_or_says_that_it_has_none(self):
        for cpus, processor, status in (
            ([], "Nehalem", 0),
            ([], "Haswell", 0),
            ([], "core2duo", 3),
            (["--cpu", "x86-64-v3", "--cpu", "x86-64-v4"], "Nehalem", 3),
        ):
            self.kerf("compile", self.dense(), "--output", "model.o", *cpus)
            driver = ROOT / "tests/conformance/driver.c"
            self.call("gcc", "-I.", driver, "model.o", "-o", "driver", "-lm", "-pthread")
            np.zeros(1).tofile("input.bin")
            done = self.attempt("qemu-x86_64", "-cpu", processor, "./driver")
            self.assertEqual(done.returncode, status, done.stderr)
            self.assertEqual("status 2" in done.stderr, status != 0)

    @needs("cmake", "make", "gcc")
    def test_is_a_cmake_target(self):
        model = self.with_weights(EXAMPLES / "digits.json", np.ones((1, 64)), np.ones((1, 10)))
        shutil.copy(EXAMPLES / "classify.c", ".")
        Path("CMakeLists.txt").write_text(
            f"""cmake_minimum_required(VERSION 3.18)
            project(classify C)
            include({ROOT}/tools/package/KerfModel.cmake)
            kerf_add_model(digits {model} --threads 1)
            add_executable(classify classify.c)
            target_link_libraries(classify digits)"""
        )
        self.call("cmake", "-B", "build", f"-DKERF_EXECUTABLE={KERF}")
        self.call("cmake", "--build", "build")
        x = digits()[:9, :64]
        answers = np.array(self.call("build/classify", stdin=lines(x)).split(), int)
        np.testing.assert_array_equal(answers, self.predict(model, x).argmax(1))
