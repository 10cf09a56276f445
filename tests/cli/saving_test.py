"""Whatever stops a command while it writes, the files that were there stay whole."""

import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
from cli_case import KERF, CliCase

COMMANDS = [
    "convert model.keras --output out.keras",
    "convert model.keras --output out.weights.h5",
    "convert model.keras --output out.json",
    "run model.keras --input step.npz --output out.npz",
    "run model.keras --input step.npz --output out.npy",
    "run model.keras --input step.npz --output out.csv",
    "train model.keras --data step.npz --output model.keras",
    "train model.keras --data step.npz --output out.keras --checkpoint best.keras --history h.json",
    "compile model.keras --cpu native --external-weights --output libout.so",
    "plot model.keras --output out.dot",
]


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


class Saving(CliCase):
    def setUp(self):
        super().setUp()
        self.with_weights(
            self.sequential([None, 300], ("Dense", {"units": 300})), *np.ones((2, 9, 300))
        )
        for command in COMMANDS:
            self.kerf(*command.split())

    def run_with_room_for(self, size, command, at_the_limit):
        def cap():
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.signal(signal.SIGXFSZ, at_the_limit)

        words = [KERF, *command.split()]
        return subprocess.run(words, capture_output=True, text=True, preexec_fn=cap, check=False)

    def test_a_full_disk_is_an_error_that_leaves_nothing_behind(self):
        before = contents()
        for command in COMMANDS:
            done = self.run_with_room_for(50, command, signal.SIG_IGN)
            self.assertEqual(done.returncode, 1, command)
            self.assertIn("Cannot write", done.stderr, command)
            self.assertEqual(contents(), before, command)

    def test_death_in_the_middle_of_a_write(self):
        before = contents()
        for command in COMMANDS:
            done = self.run_with_room_for(50, command, signal.SIG_DFL)
            self.assertEqual(done.returncode, -signal.SIGXFSZ, command)
            self.assertLessEqual(before.items(), contents().items(), command)

    def test_a_library_and_its_weights_are_replaced_together(self):
        self.with_weights("model.json", *np.ones((2, 9, 300)), seed=1)
        before = contents()
        room = len(before["libout.so"]) + 2000
        self.assertLess(room, len(before["out.weights"]))
        done = self.run_with_room_for(room, COMMANDS[-2], signal.SIG_IGN)
        self.assertIn('Cannot write "out.weights"', done.stderr)
        self.assertEqual(contents(), before)

    def test_a_model_opens_whatever_lies_beside_it(self):
        Path("file_image_0").touch()  # HDF5's own name for a file in memory.
        self.assertIn("Dense", self.kerf("summary", "model.keras"))

    def test_pruning_the_cache_spares_the_users_files(self):
        Path("code").mkdir()
        names = "main.py", "0123456789abcdef", "data.bin"
        for name in names:
            with open(f"code/{name}", "wb") as file:
                file.truncate(300 << 20)
        self.call("env", f"KERF_CACHE={Path.cwd()}", KERF, *COMMANDS[3].split())
        self.assertLess(set(names), {path.name for path in Path("code").iterdir()})

    def test_processes_that_fill_one_cache_at_once_agree(self):
        want = np.load("out.npy")
        command = [
            "env",
            f"KERF_CACHE={Path.cwd()}",
            KERF,
            "run",
            "model.keras",
            "--input",
            "step.npz",
        ]
        for _ in range(2):
            runs = [subprocess.Popen([*command, "--output", f"{n}.npy"]) for n in range(6)]
            self.assertEqual([run.wait() for run in runs], [0] * 6)
            for n in range(6):
                np.testing.assert_array_equal(np.load(f"{n}.npy"), want)
        self.assertEqual(len(list(Path("code").iterdir())), 1)
