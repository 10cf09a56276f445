"""The Python module, held to Keras's stored answers and to formulas."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import scipy.sparse
from cli_case import CliCase, import_kerf
from workspace import ROOT

kerf = import_kerf()
X = np.linspace(-1, 1, 24, dtype="float32").reshape(8, 3)
KERNEL = np.array([[1], [2], [3]], "float32")


class ModelCase(CliCase):
    def line(self, **options):
        """y = x @ KERNEL + 1"""
        config = self.sequential([None, 3], ("Dense", {"units": 1, "name": "sum"}))
        model = kerf.load(config, allow_fresh_weights=True, **options)
        model.set_weights([KERNEL, [1]])
        model.compile({"class_name": "SGD", "config": {"learning_rate": 0.1}}, "mse")
        return model


class Arrays(ModelCase):
    def test_of_any_layout_and_type_give_the_same_answer(self):
        model, whole = self.line(), np.arange(24).reshape(8, 3)
        unaligned = np.frombuffer(b"?" + whole.astype("f4").tobytes(), "f4", offset=1).reshape(8, 3)
        forms = [whole.astype(code) for code in ("f2", "f4", "f8", ">f4", "i1", "u1", "u2", "u8")]
        forms += [np.asfortranarray(whole), np.repeat(whole, 2, 1)[:, ::2], unaligned]
        for x in (*forms, whole.tolist(), [whole], (whole,)):
            np.testing.assert_allclose(model.predict(x, batch_size=3), whole @ KERNEL + 1)

    def test_of_uint64_keep_their_size(self):
        np.testing.assert_allclose(self.line().predict(np.full((1, 3), 2**63, "u8")), 6 * 2.0**63)

    def test_that_are_dense_are_not_copied(self):
        x = np.zeros((2, 3), "float32")

        class Overwrite(kerf.callbacks.Callback):
            def on_predict_batch_end(self, batch, logs):
                x[:] = 1

        scores = self.line().predict(x, batch_size=1, callbacks=[Overwrite()])
        self.assertEqual(scores.tolist(), [[1], [7]])

    def test_outlive_their_model_and_are_the_callers_own(self):
        model = self.line()
        y, weights = model.predict(X), model.get_weights()
        weights[0][:] = 0
        np.testing.assert_array_equal(model.predict(X), y)
        del model
        np.testing.assert_allclose(y, X @ KERNEL + 1, atol=1e-6)

    def test_with_no_rows_give_no_rows(self):
        model = self.line()
        self.assertEqual([model.predict(X[:0]).shape, model(X[:0]).shape], [(0, 1)] * 2)

    def test_that_are_sparse_act_as_dense_ones(self):
        sparse, y = scipy.sparse.coo_matrix(X), X @ KERNEL
        np.testing.assert_allclose(self.line().predict(sparse, 3), y + 1, atol=1e-6)
        self.assertAlmostEqual(self.line().evaluate([sparse], y.tolist()), 1, places=5)
        options = {"epochs": 2, "verbose": 0, "validation_split": 0.25, "shuffle": False}
        got, want = (self.line().fit(x, y, 4, **options).history for x in (sparse, X))
        self.assertEqual(got, want)

    def test_that_do_not_fit_are_refused(self):
        model = self.line()
        with self.assertRaisesRegex(kerf.Error, r"\(8, 2\)"):
            model.predict(X[:, :2])
        with self.assertRaisesRegex(kerf.Error, "StringLookup"):
            model.predict(np.array([["a", "b", "c"]]))
        with self.assertRaisesRegex(TypeError, "real numbers"):
            model.predict(X * 1j)
        with self.assertRaisesRegex(kerf.Error, "no samples"):
            model.evaluate(X[:0], X[:0])
        with self.assertRaisesRegex(kerf.Error, "batch_size"):
            model.predict(X, batch_size=0)


class Training(ModelCase):
    def test_gives_keras_history_and_outputs_from_arrays_and_from_batches(self):
        case = self.case("train/adam")
        spec, data = json.loads((case / "case.json").read_text()), np.load(case / "train.npz")
        x, y, size = data["x0"], data["y0"], spec["batch_size"]

        class Batches:
            def __iter__(self):
                return ((x[i : i + size], y[i : i + size]) for i in range(0, len(x), size))

        for given in (x, y, size), (Batches(),):
            model = kerf.load(case / "model.keras")
            history = model.fit(*given, epochs=spec["epochs"], shuffle=False, verbose=0)
            np.testing.assert_allclose(history.history["loss"], spec["loss"], rtol=1e-4)
            self.assertEqual(history.epoch, list(range(spec["epochs"])))
            model.save("trained.keras")
            scores = kerf.load("trained.keras").predict(np.load(case / "input.npz")["x0"])
            np.testing.assert_allclose(scores, np.load(case / "trained.npz")["y0"], atol=1e-5)

    def test_evaluate_lists_the_metrics_as_they_were_compiled(self):
        model = self.line()
        model.compile(loss="mse", metrics=["mse", "mae"])
        np.testing.assert_allclose(model.evaluate(X, X @ KERNEL + 4), [9, 9, 3], rtol=1e-5)
        self.assertEqual(model.metrics_names, ["loss", "mse", "mae"])

    def test_a_callback_sees_the_logs_adds_to_them_and_stops_the_run(self):
        seen = []

        class Watch(kerf.callbacks.Callback):
            def on_train_batch_end(self, batch, logs):
                seen.append((batch, self.params["steps"], round(logs["loss"], 4)))

            def on_epoch_end(self, epoch, logs):
                logs["mine"] = np.float32(epoch)
                self.model.stop_training = epoch == 1

        callbacks = [kerf.callbacks.LearningRateScheduler(lambda *_: 0), Watch()]
        callbacks.append(kerf.callbacks.CSVLogger(Path("log.csv")))
        history = self.line().fit(X, X @ KERNEL + 3, 4, epochs=9, verbose=0, callbacks=callbacks)
        self.assertEqual(seen, [(0, 2, 4), (1, 2, 4)] * 2)
        self.assertEqual(history.history["mine"], [0, 1])
        self.assertIn("mine", Path("log.csv").read_text())

    def test_a_callback_assigns_the_rate_and_logs_an_array_for_later_ones(self):
        seen = []

        class First(kerf.callbacks.Callback):
            def set_params(self, params):
                seen.append(params["steps"])

            def on_epoch_begin(self, epoch, logs):
                self.model.optimizer.learning_rate.assign(0)

            def on_epoch_end(self, epoch, logs):
                logs["shares"] = np.array([epoch, 1])

        run = self.line().fit(X, X @ KERNEL + 3, 4, epochs=2, verbose=0, callbacks=[First()])
        np.testing.assert_allclose(run.history["loss"], [4, 4], rtol=1e-5)
        np.testing.assert_array_equal(run.history["shares"], [[0, 1], [1, 1]])
        self.assertEqual(seen, [2])

    def test_validation_may_use_the_averages_of_the_weights(self):
        # The bias goes from 1 to 1/2 and 1/4, and its average starts at the first of those.
        model, zeros = self.line(), np.zeros((2, 3))
        options = {"learning_rate": 0.25, "use_ema": True, "ema_momentum": 0.5}
        model.compile({"class_name": "SGD", "config": options}, "mse")
        swap, data = kerf.callbacks.SwapEMAWeights(), (zeros, zeros[:, 0])
        run = model.fit(*data, 1, 2, 0, [swap], validation_data=data)
        self.assertEqual(run.history["val_loss"][0], (3 / 8) ** 2)
        self.assertEqual(run.history["loss"][1], (1 / 4**2 + 1 / 8**2) / 2)

    def test_validation_data_overrides_a_split(self):
        options = {"validation_data": (X, X @ KERNEL), "shuffle": False, "verbose": 0}
        got, want = (self.line().fit(X, X[:, 0], validation_split=f, **options) for f in (0.5, 0))
        self.assertEqual(got.history, want.history)

    def test_callbacks_in_python_and_built_in_ones_share_stop_training(self):
        seen = []

        class Overrule(kerf.callbacks.Callback):
            def on_epoch_end(self, epoch, logs):
                seen.append(self.model.stop_training)
                self.model.stop_training &= epoch > 1

        model, zeros = self.line(), np.zeros((4, 3), "float32")
        callbacks = [kerf.callbacks.EarlyStopping("loss", min_delta=1e9), Overrule()]
        model.fit(zeros, np.ones(4), epochs=9, verbose=0, callbacks=callbacks)
        self.assertEqual((seen, model.stop_training), ([False, True, True], True))
        self.assertEqual(model.fit(zeros, np.ones(4), epochs=2, verbose=0).epoch, [0, 1])
        self.assertFalse(model.stop_training)

    def test_built_in_callbacks_take_their_options(self):
        c = kerf.callbacks
        callbacks = [
            c.ReduceLROnPlateau("loss", factor=0.5, patience=1),
            c.EarlyStopping("loss", patience=2),
            c.ModelCheckpoint("epoch{epoch}.keras"),
            c.TensorBoard("logs", update_freq="batch"),
            c.BackupAndRestore("backup", delete_checkpoint=False),
            c.TerminateOnNaN(),
        ]
        zeros = np.zeros((4, 3), "float32")
        history = self.line().fit(zeros, np.ones(4), epochs=9, verbose=0, callbacks=callbacks)
        np.testing.assert_allclose(history.history["learning_rate"], [0.1, 0.1, 0.05])
        for made in "epoch3.keras", "logs/train", "backup/backup.npz":
            self.assertTrue(Path(made).exists(), made)

    def test_a_checkpoint_remembers_its_best_from_one_fit_to_the_next(self):
        model, best = (
            self.line(),
            kerf.callbacks.ModelCheckpoint("best.keras", "loss", save_best_only=True),
        )
        for offset in 1, 99:
            model.fit(X, X @ KERNEL + offset, verbose=0, callbacks=[best])
        np.testing.assert_allclose(kerf.load("best.keras").predict(X), X @ KERNEL + 1, atol=1e-5)

    def test_each_validation_takes_the_same_first_batches(self):
        model, held_out = (
            self.line(),
            {offset: (X, X @ KERNEL + 1 + offset) for offset in range(5)}.values(),
        )
        model.optimizer.learning_rate = 0
        run = model.fit(
            X, X[:, 0], epochs=2, verbose=0, validation_data=held_out, validation_steps=2
        )
        np.testing.assert_allclose(run.history["val_loss"], [0.5, 0.5], rtol=1e-5)

    def test_what_would_be_ignored_is_an_error(self):
        class Recompile(kerf.callbacks.Callback):
            def on_batch_end(self, batch, logs):
                self.model.compile("adam", "mse")

        model = self.line()
        with self.assertRaisesRegex(kerf.Error, "while it is fitted"):
            model.fit(X, X[:, 0], verbose=0, callbacks=[Recompile()])
        for owner, name in (model, "trainable"), (model.optimizer, "lr"):
            self.assertRaises(AttributeError, setattr, owner, name, 0)
        self.assertRaises(TypeError, type, "Mine", (kerf.callbacks.EarlyStopping,), {})
        self.assertRaises(kerf.Error, model.save, "a\0b.keras")

    def test_what_python_raises_comes_back_and_leaves_the_model_usable(self):
        def batches():
            yield X, X @ KERNEL + 1
            raise KeyError("mine")

        model = self.line()
        with self.assertRaisesRegex(KeyError, "mine"):
            model.fit(batches(), verbose=0)
        with self.assertRaisesRegex(kerf.Error, "run out"):
            model.fit(iter([(X, X @ KERNEL + 1)]), epochs=2, verbose=0)
        self.assertAlmostEqual(model.test_on_batch(X, X @ KERNEL + 3), 4, places=4)

    def test_what_is_not_implemented_is_refused_by_name(self):
        model = self.line()
        with self.assertRaisesRegex(kerf.Error, "ctc"):
            model.compile(loss="ctc")
        with self.assertRaisesRegex(kerf.Error, "lambda"):
            model.compile(loss=lambda want, got: got)
        with self.assertRaisesRegex(TypeError, "run_eagerly"):
            model.compile(loss="mse", run_eagerly=True)
        with self.assertRaisesRegex(kerf.Error, "cuda"):
            self.line(backend="cuda")
        with self.assertRaisesRegex(kerf.Error, "thraeds"):
            self.line(thraeds=2)

    def test_takes_every_runtime_option(self):
        model = self.line(check=True, dump_dir="dumps", disabled_passes=["fold-weights"])
        model.predict(np.ones((1, 3)))
        dumps = " ".join(file.name for file in Path("dumps/001").iterdir())
        self.assertIn("simplify", dumps)
        self.assertNotIn("fold-weights", dumps)


class Tools(ModelCase):
    def test_export_ir_profile_and_summary(self):
        model = self.line()
        model.export(Path("libline.so"), shapes=[(None, 3)])
        np.testing.assert_allclose(self.predict("libline.so", X), X @ KERNEL + 1, atol=1e-6)
        self.assertIn("f32[8,3]", model.ir(X, after="trace"))
        self.assertIn("update", model.ir(X, X[:, :1]))
        self.assertIn("sum", str(model.profile(seconds=0.01)))
        lines = []
        model.summary(print_fn=lines.append)
        self.assertIn("Total params: 4", "".join(lines))

    def test_python_layers_are_listed_in_one_error(self):
        config = self.sequential([None, 3], ("Lambda", {"name": "a"}), ("Mine", {"name": "b"}))
        with self.assertRaisesRegex(kerf.Error, r'Lambda \("a"\), Mine \("b"\).*plugins'):
            kerf.load(config, allow_fresh_weights=True)

    def test_a_plugin_replaces_a_layer(self):
        self.line().save("line.keras")
        plugin = ROOT / "bazel-bin/tests/cli/plugin.so"
        script = f"print(kerf.load('line.keras', plugins=['{plugin}']).predict([[1, 1, 1]]))"
        self.assertEqual(self.python(script), "[[4.]]\n")

    def python(self, script):
        """In a process of its own. One that hangs is a failure."""
        start = (
            f"import sys; sys.path.append('{ROOT}/bazel-bin/python'); import kerf, numpy as np\n"
        )
        return subprocess.check_output(
            [sys.executable, "-B", "-Wignore", "-c", start + script], text=True, timeout=200
        )

    def test_ctrl_c_ends_fit_from_another_thread_which_shows_that_the_gil_is_free(self):
        self.line().save("line.keras")
        script = """
import os, signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
model, x = kerf.load("line.keras"), np.zeros((1000, 3), "f4")
def interrupt():
    # The logger is no Python code, so nothing but fit itself lets this thread see an epoch end.
    while not os.path.exists("log.csv") or open("log.csv").read().count("\\n") < 2:
        time.sleep(0.01)
    try:
        model.predict(x)
    except kerf.Error as error:
        print(error)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt).start()
try:
    model.fit(x, x[:, :1], epochs=10**9, verbose=0, callbacks=[kerf.callbacks.CSVLogger("log.csv")])
except KeyboardInterrupt:
    print("stopped", abs(model.predict(x).max()) < 1)
"""
        self.assertRegex(self.python(script), "Another call is using.*\nstopped True\n")

    def deep(self):
        """Each layer has kernels of its own, so that it takes seconds to compile."""
        self.sequential([None, 3], *(("Dense", {"units": 40 - i}) for i in range(40)))
        return """
import glob, os, signal, threading, time
model = kerf.load("model.json", allow_fresh_weights=True, cache=False)
model.compile("adam", "mse")
x, y = np.ones((8, 3), "f4"), np.ones((8, 1), "f4")
os.environ["KERF_DUMP_DIR"] = "dumps"
def wait_for_the_last_pass():
    while not glob.glob("dumps/**/*plan-memory*", recursive=True):
        time.sleep(0.01)
"""

    def test_ctrl_c_ends_a_compile_and_leaves_the_model_usable(self):
        script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt():
    wait_for_the_last_pass()
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt).start()
try:
    model.train_on_batch(x, y)
except KeyboardInterrupt:
    print("stopped after", model.optimizer.iterations)
want = x
for kernel, bias in zip(model.get_weights()[::2], model.get_weights()[1::2]):
    want = want @ kernel + bias
print(np.isclose(model.train_on_batch(x, y), np.mean((want - y) ** 2), rtol=1e-3))
"""
        self.assertEqual(self.python(self.deep() + script), "stopped after 0\nTrue\n")

    def test_python_may_end_while_a_daemon_thread_compiles(self):
        script = """
threading.Thread(target=model.fit, args=(x, y), kwargs={"verbose": 0}, daemon=True).start()
print(wait_for_the_last_pass())
"""
        self.assertEqual(self.python(self.deep() + script), "None\n")

    def test_fit_outlives_the_reader_of_its_progress(self):
        self.line().save("line.keras")
        script = """
import os, signal
signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # As in a C++ program.
reader, writer = os.pipe()
os.dup2(writer, 2)
os.close(reader)
print(kerf.load("line.keras").fit(np.ones((1, 3)), np.ones(1), epochs=2).epoch)
"""
        self.assertEqual(self.python(script), "[0, 1]\n")

    def test_predict_and_set_weights_wait_for_one_another(self):
        model, zeros = self.line(), np.zeros((99, 3), "float32")

        def work(number):
            if number % 3 == 0:
                model.set_weights([KERNEL, [number]])
            return len(np.unique(model.predict(zeros, batch_size=1)))

        with ThreadPoolExecutor(4) as threads:
            self.assertEqual(set(threads.map(work, range(300))), {1})

    def test_python_may_end_wherever_a_daemon_thread_is(self):
        self.line().save("line.keras")
        script = """
import threading, time
model, started = kerf.load("line.keras"), threading.Event()
x, y = np.zeros((100_000, 3), "f4"), np.zeros(100_000, "f4")
def spin(*_):
    started.set()
    while True:
        time.sleep(0.001)
def repeat(work):
    while True:
        work()
        started.set()
def batches():
    yield spin()
class Spins(kerf.callbacks.Callback):
    on_epoch_end = spin
class Starts(kerf.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        started.set()
class Lazy:
    __array__ = lambda self, *_, **__: spin()
class Slow:  # It keeps Python ending for long enough that the thread wants the GIL.
    def __del__(self, sleep=time.sleep):
        sleep(0.3)
sys.modules["slow"] = Slow()
threading.Thread(target=lambda: WORK, daemon=True).start()
print(started.wait())
"""
        for work in (
            "repeat(lambda: model.predict(x[:1]))",
            "repeat(lambda: model.predict(x, batch_size=1))",
            "repeat(lambda: model.predict(x[::2], batch_size=10**6))",  # A copy frees the GIL.
            "repeat(lambda: model.save('copy.keras'))",
            "model.fit(x, y, 1, 10**9, 0, [Starts()])",
            "model.fit(x, y, verbose=0, callbacks=[Spins()])",
            "model.fit(batches(), verbose=0)",
            "model.set_weights([Lazy()])",
        ):
            with self.subTest(work):
                self.assertEqual(self.python(script.replace("WORK", work)), "True\n")

    def test_a_forked_child_works_or_raises(self):
        convolution = ("Conv2D", {"filters": 32, "kernel_size": 3})
        self.sequential([None, 32, 32, 32], convolution)
        script = """
import os
x = np.ones((8, 32, 32, 32), "f4")
def in_child(work):
    if os.fork() == 0:
        try:
            print(work(), flush=True)
        except kerf.Error as error:
            print(str(error)[:23], flush=True)
        os._exit(0)
    os.wait()
for backend in "llvm", "onednn":
    model = kerf.load("model.json", allow_fresh_weights=True, backend=backend, threads=2)
    y = model.predict(x)
    in_child(lambda: all(np.allclose(model.predict(x[:n]), y[:n], atol=1e-5) for n in (8, 4)))
class Fork(kerf.callbacks.Callback):
    def on_predict_begin(self, logs):
        in_child(lambda: model.predict(x))
model.predict(x, callbacks=[Fork()])
"""
        self.assertEqual(self.python(script), "True\nTrue\nThis process was forked\n")
