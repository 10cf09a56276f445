"""Libraries for other systems and processors, run under their emulators."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
from cli_case import KERF, CliCase, import_kerf, needs
from emulators import emulator
from workspace import ROOT, TOOLCHAIN

HERE = Path(__file__).resolve().parent
DRIVER = ROOT / "tests/conformance/driver.c"
FIRMWARE = "arm-none-eabi-gcc", "qemu-system-arm"
WINDOWS = "x86_64-w64-mingw32-gcc", "wine"


class TargetCase(CliCase):
    def conform(self, mode, every):
        self.call(
            sys.executable,
            "-B",
            ROOT / "tests/conformance/run.py",
            "--kerf",
            KERF,
            "--mode",
            mode,
            "--every",
            every,
        )

    def fresh(self, shape, *layers, seed=0):
        kerf = import_kerf()
        kerf.set_random_seed(seed)
        return kerf.load(self.sequential([None, *shape], *layers), allow_fresh_weights=True)

    def convolutional(self, seed=0):
        def conv(filters, size, **options):
            return "Conv2D", {
                "filters": filters,
                "kernel_size": size,
                "padding": "same",
                "activation": "tanh",
                **options,
            }

        layers = (
            conv(10, 3),
            ("DepthwiseConv2D", {"kernel_size": 3, "padding": "same"}),
            conv(41, 1, name="wide"),
        )
        layers += conv(18, 3, strides=2), ("GlobalAveragePooling2D", {}), ("Dense", {"units": 70})
        return self.fresh([29, 22, 3], *layers, seed=seed), np.random.default_rng(0).normal(
            size=(3, 29, 22, 3)
        )

    def emulate(self, target, x, machine=None):
        """The first output of the library that is in the folder."""
        machine = machine or emulator(target)
        np.concatenate([[len(x)], x.ravel()]).tofile("input.bin")
        self.call(*machine.build(DRIVER))
        self.call(*machine.runner)
        rank, *numbers = np.fromfile("output.bin")
        return np.reshape(numbers[int(rank) :], np.array(numbers[: int(rank)], int))

    def check_int8(self, target, **options):
        model, x = self.convolutional()
        import_kerf().quantize(model, "model.onnx", x)
        import_kerf().load("model.onnx").export(emulator(target).library, target=target, **options)
        want = self.predict("model.onnx", x, "--backend", "reference")
        # A sum that rounds the other way moves one code by a step.
        np.testing.assert_allclose(self.emulate(target, x), want, atol=0.01 * np.abs(want).max())

    def check_training(self, target):
        """With free sizes and a state, against the same steps here."""
        model = self.fresh([None, 2], ("GRU", {"units": 5}), ("Dense", {"units": 1}))
        model.compile("adam", "mse")
        machine = emulator(target)
        model.export(
            machine.library, target=target, shapes=[(None, "..9", 2)], train=True, batch_size=4
        )
        self.call(*machine.build(HERE / "learner.c"))
        losses = np.array(self.call(*machine.runner).split(), float) / 1e6
        want = []
        for step, length in enumerate([9, 3, 6, 9]):
            model.optimizer.learning_rate = 0.001 if step < 2 else 0.1
            x = np.float32(np.arange(4 * length * 2) % 7).reshape(4, length, 2) / 4
            want.append(model.train_on_batch(x, np.float32([[0], [1], [2], [3]])))
        want.append(model.evaluate(x, np.float32([[0], [1], [2], [3]]), verbose=0))
        np.testing.assert_allclose(losses, want, rtol=1e-4)


@needs(*FIRMWARE)
class FirmwareTest(TargetCase):
    def test_gives_keras_answers(self):
        for target, every in ("cortex-m4", 47), ("cortex-m7", 130), ("cortex-m55", 71):
            self.conform(target, every)

    def test_multiplies_bytes_with_the_cores_own_instructions(self):
        for target, instruction in ("cortex-m4", "smlad"), ("cortex-m55", "vmla.i32"):
            self.check_int8(target)
            self.assertIn(
                instruction, self.call(TOOLCHAIN / "bin/llvm-objdump", "-d", "libmodel.a")
            )

    def test_trains_at_a_rate_that_it_is_given(self):
        self.check_training("cortex-m4")

    def test_needs_no_ram_of_its_own_and_no_system(self):
        self.convolutional()[0].save("model.keras")
        printed = self.kerf(
            "compile", "model.keras", "--target", "cortex-m4", "--output", "model.o"
        )
        text, data, zeros = map(
            int, self.call(TOOLCHAIN / "bin/llvm-size", "model.o").splitlines()[1].split()[:3]
        )
        self.assertEqual((data, zeros), (0, 0))
        self.assertIn(f"Flash or disk: {text / 1024:.1f} KiB", printed)
        workspace = int(re.search(r"WORKSPACE_BYTES (\d+)", Path("model.h").read_text())[1])
        self.assertIn(f"RAM: {workspace / 1024:.1f} KiB", printed)
        for symbol in self.call(TOOLCHAIN / "bin/llvm-nm", "-uj", "model.o").split():
            self.assertRegex(symbol, "^__aeabi_")

    def test_padding_takes_little_flash(self):
        causal = {"filters": 16, "kernel_size": 3, "padding": "causal", "dilation_rate": 512}
        model = self.fresh([2000, 16], ("Conv1D", causal))
        self.assertLess(model.export("libmodel.a", target="cortex-m4").code, 20_000)
        x = np.random.default_rng(0).standard_normal((1, 2000, 16), np.float32)
        np.testing.assert_allclose(self.emulate("cortex-m4", x), model.predict(x), atol=1e-5)

    def test_tiles_layers_to_fit(self):
        model, x = self.convolutional()
        whole = model.export("libmodel.a", target="cortex-m4").workspace
        self.assertLessEqual(
            model.export("libmodel.a", target="cortex-m4", max_ram=whole // 3).workspace, whole // 3
        )
        np.testing.assert_allclose(
            self.emulate("cortex-m4", x), model.predict(x, verbose=0), atol=1e-5
        )
        self.check_int8("cortex-m4", max_ram=16 << 10)

    def test_the_keyword_spotter_hears_what_is_said(self):
        printed = self.call("env", f"KERF={KERF}", ROOT / "examples/cortex_m/run.sh")
        spoken = re.search(r"will say: (.*)", printed)[1].split()
        self.assertEqual(re.findall(r"heard (\w+)", printed), spoken)


@needs(*WINDOWS)
class WindowsTest(TargetCase):
    def test_gives_keras_answers(self):
        self.conform("x86_64-windows", 97)

    def test_runs_int8_and_trains(self):
        self.check_int8("x86_64-windows")
        self.check_training("x86_64-windows")

    def test_links_statically_and_maps_weights_by_a_name_in_utf8(self):
        model, x = self.convolutional()
        machine = emulator("x86_64-windows")
        for name in "model.obj", "model.lib":
            model.export(name, external_weights=True)
            Path("model.weights").rename("größe.weights")
            flags = *machine.compiler, '-DWEIGHTS="größe.weights"'
            static = type(machine)(name, flags, (name,), ("env", "LC_ALL=C.UTF-8", *machine.runner))
            np.testing.assert_allclose(
                self.emulate("", x, static), model.predict(x, verbose=0), atol=1e-5
            )


class OtherSystemsTest(TargetCase):
    @needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
    def test_gives_keras_answers_on_aarch64(self):
        self.conform("aarch64", 24)

    def test_macos_gets_mach_o_with_the_headers_functions(self):
        model = self.convolutional()[0]
        for name in "model.o", "libmodel.a", "libmodel.dylib":
            model.export(name, target="aarch64-macos", external_weights=True)
            headers = self.call(
                TOOLCHAIN / "bin/llvm-objdump", "--macho", "--private-headers", name
            )
            self.assertRegex(headers, r"MH_MAGIC_64\s+ARM64")
            self.assertRegex(headers, r"minos 11.0")
            declared = set(
                re.findall(
                    r"^\S+ (?:\S+ )?(model_\w+)\(.*[,;]$", Path("model.h").read_text(), re.MULTILINE
                )
            )
            defined = self.call(TOOLCHAIN / "bin/llvm-nm", "-gjU", name).split()
            self.assertGreater(len(declared), 5)
            self.assertLessEqual({f"_{function}" for function in declared}, set(defined))
            self.assertNotIn("_syscall", self.call(TOOLCHAIN / "bin/llvm-nm", "-uj", name))
        for command in "LC_CODE_SIGNATURE", "@rpath/libmodel.dylib", "/usr/lib/libSystem.B.dylib":
            self.assertIn(command, headers)

    def test_every_target_gives_the_same_bytes_each_time(self):
        model = self.fresh([4], ("Dense", {"units": 3}))
        for name in "a.wasm", "b.dll", "libc.dylib":
            made = []
            for _ in range(2):
                model.export(name)
                made.append({path: path.read_bytes() for path in Path().iterdir()})
            self.assertEqual(made[0], made[1])

    def test_replaces_no_file_of_another_library(self):
        self.fresh([4], ("Dense", {"units": 3})).save("model.keras")
        command = ["compile", "model.keras", "--output"]
        for first, second, victim in (
            (["a.lib"], ["a.dll"], "a.lib"),
            (["libb.a", "--target", "cortex-m4"], ["libb.so"], "b.h"),
            (["c.wasm", "--external-weights"], ["libc.so", "--external-weights"], "c.weights"),
            (["libd.so", "--external-weights"], ["d.wasm", "--external-weights"], "d.weights"),
        ):
            self.kerf(*command, *first)
            self.assert_refused([*command, *second], victim)
        self.kerf(*command, "libb.a", "--target", "aarch64")
        self.kerf(*command, "libd.a")

    def test_refuses_a_model_too_large_for_32_bits_before_running_it(self):
        self.fresh([70000], ("RepeatVector", {"n": 70000})).save("model.keras")
        self.assert_refused(["compile", "model.keras", "--output", "m.wasm"], "has room for")

    def test_refuses_what_a_target_lacks(self):
        self.convolutional()[0].save("model.keras")
        command = ["compile", "model.keras", "--output"]
        self.assert_refused([*command, "m.wasm", "--threads", 2], "wasm32", "only one")
        self.assert_refused([*command, "libm.so", "--target", "cortex-m4"], '".a" or ".o"')
        self.assert_refused([*command, "m.o", "--target", "cortex-m0"], "cortex-m4")
        self.assert_refused(
            [*command, "m.o", "--max-ram", "3K"], "3072", "layer", "cannot be tiled"
        )
        for name, library in ("m.mjs", "m.wasm"), ("m.lib", "m.dll"):
            Path(name).write_text("mine")
            self.assert_refused([*command, library], name, "did not write")


class LinuxTest(TargetCase):
    def test_one_thread_needs_no_pthreads(self):
        model = self.convolutional()[0]
        for threads in 1, 2:
            model.export("model.o", threads=threads)
            needed = self.call(TOOLCHAIN / "bin/llvm-nm", "-uj", "model.o")
            self.assertEqual("pthread" in needed, threads > 1)

    @needs("gcc", "qemu-x86_64")
    def test_all_processors_read_one_copy_of_the_weights(self):
        layers = (
            ("Conv2D", {"filters": 48, "kernel_size": 3}),
            ("Conv2D", {"filters": 72, "kernel_size": 3, "activation": "tanh"}),
        )
        layers += (
            ("MaxPooling2D", {}),
            ("Reshape", {"target_shape": [-1, 72]}),
            ("LSTM", {"units": 48}),
            ("Dense", {"units": 203}),
        )
        model, x = (
            self.fresh([20, 20, 20], *layers),
            np.random.default_rng(0).normal(size=(17, 20, 20, 20)),
        )
        model.save("model.keras")
        import_kerf().quantize(model, "model.onnx", x)
        for name, tolerance in ("model.keras", 1e-5), ("model.onnx", 1e-2):
            model, want = import_kerf().load(name), self.predict(name, x, "--backend", "reference")
            one = model.export("model.o", cpus=["x86-64-v3"]).weights
            self.assertLess(model.export("model.o").weights, 1.1 * one)
            for runner in (
                (),
                ("qemu-x86_64", "-cpu", "Haswell"),
                ("qemu-x86_64", "-cpu", "Nehalem"),
            ):
                machine = type(emulator("aarch64"))(
                    "", ("gcc",), ("model.o", "-lm", "-pthread"), (*runner, "./a.out")
                )
                np.testing.assert_allclose(
                    self.emulate("", x, machine), want, atol=tolerance * np.abs(want).max()
                )

    def test_a_retrained_model_ships_as_its_weights_alone(self):
        # Fresh biases are all equal, which must not shape the file.
        first, x = self.convolutional()
        first.export("libmodel.so", external_weights=True)
        shutil.copy("libmodel.so", "libshipped.so")
        second = self.convolutional(seed=1)[0]
        second.set_weights(
            [w + np.random.default_rng(1).normal(0, 0.1, w.shape) for w in second.get_weights()]
        )
        second.export("libmodel.so", external_weights=True)
        got = self.predict("libshipped.so", x, "--weights", "model.weights")
        np.testing.assert_allclose(got, second.predict(x, verbose=0), atol=1e-5)

        for name, classes in ("pets", "cat dog"), ("swapped", "dog cat"):
            flags = [word for each in classes.split() for word in ("--class", each)]
            Path("t.csv").write_text("a,y\n1,cat\n2,dog\n")
            config = self.sequential([None, 1], ("Dense", {"units": 2}))
            data = "--data", "t.csv", "--target", "y", "--loss", "crossentropy"
            self.kerf("train", config, *data, *flags, "--output", "m.keras")
            self.kerf("compile", "m.keras", "--external-weights", "--output", f"lib{name}.so")
        self.assert_refused(["bench", "libpets.so", "--weights", "swapped.weights"], "architecture")

        # Its weights have the same shapes.
        for activation in "tanh", "relu":
            self.fresh([4], ("Dense", {"units": 3, "activation": activation})).export(
                f"lib{activation}.so", external_weights=True
            )
        self.assert_refused(
            ["bench", "libtanh.so", "--weights", "relu.weights"], "another architecture"
        )
