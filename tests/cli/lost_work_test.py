"""No command replaces its input or a better model, and a run that ends early leaves its work."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
from cli_case import KERF, CliCase, import_kerf

kerf = import_kerf()
TRAIN = "train m.keras --data d.npz --output o.keras --threads 1 "
ENDLESS = TRAIN + "--epochs 999999999 "


def weight_in(path):
    return kerf.load(path).get_weights()[0].item()


class LineCase(CliCase):
    def setUp(self):
        super().setUp()
        self.line("m.keras")
        np.savez("d.npz", x0=np.ones((4, 1)), y0=np.ones((4, 1)))

    def line(self, path, weight=0, rate=0.25, momentum=0, **options):
        """y = weight * x. At the default rate, each step halves its distance from 1."""
        config = self.sequential([None, 1], ("Dense", {"units": 1, "use_bias": False, **options}))
        model = kerf.load(config, allow_fresh_weights=True)
        model.set_weights([[[weight]]])
        sgd = {"learning_rate": rate, "momentum": momentum}
        model.compile({"class_name": "SGD", "config": sgd}, "mse")
        model.save(path)
        return model

    def start(self, command):
        """Returns once an epoch has ended."""
        run = subprocess.Popen([KERF, *command.split()], stderr=subprocess.PIPE, text=True)
        self.addCleanup(run.stderr.close)
        self.addCleanup(run.wait)
        self.addCleanup(run.kill)
        while "Epoch" not in (line := run.stderr.readline()):
            self.assertTrue(line)
        return run

    def interrupt(self, command=ENDLESS, signals=(signal.SIGINT,)):
        run = self.start(command)
        for number in signals:
            run.send_signal(number)
        message = run.communicate()[1].splitlines()[-1]
        self.assertEqual(run.returncode, 128 + signals[0], message)
        return message


class Outputs(LineCase):
    def test_replace_no_input_however_it_is_spelt(self):
        Path("d.csv").write_text("a,y\n1,1\n")
        np.save("x.npy", np.ones((4, 1)))
        np.save("y.npy", np.ones((4, 1)))
        os.symlink("d.csv", "soft.csv")
        os.link("d.csv", "hard.csv")
        self.kerf("convert", "m.keras", "--output", "m.weights.h5")
        self.line("other.keras")
        self.line("m2.keras")
        table = "train m.keras --data d.csv --target y --output o.keras "
        before = {path: path.read_bytes() for path in Path().iterdir()}
        for command in (
            "run m.keras --input d.npz --output d.npz",
            "run m.keras --input d.csv --ignore y --output soft.csv",
            "run m.keras --input x.npy --output m.keras",
            "run m.keras --input x.npy --output other.keras",
            "view model.json --output model.json",
            "profile m.keras --input d.npz --trace ./d.npz",
            "convert m.keras --output m.keras",
            "convert model.json --weights m.weights.h5 --output m.weights.h5",
            "train m.keras --data x.npy --labels y.npy --output o.keras --history y.npy",
            "train m.keras --data d.npz --outputs dense --output m.keras",
            "train m2.keras --data d.npz --output o.keras --epochs 2 --checkpoint m{epoch}.keras",
            table + "--csv-log hard.csv",
            table + "--csv-log log --history ./log",
            table + "--checkpoint m.keras",
            table + "--checkpoint o.keras --best-only",
        ):
            self.assert_refused(command.split(), "would replace")
        self.assertEqual({path: path.read_bytes() for path in Path().iterdir()}, before)


class Divergence(LineCase):
    def test_in_the_last_step_replaces_nothing(self):
        np.savez("d.npz", x0=np.full((4, 1), 1e30), y0=np.full((4, 1), 1e15))
        for flags in "", "--patience 1", "--checkpoint o.keras":
            command = f"train m.keras --data d.npz --output m.keras {flags}"
            self.assert_refused(command.split(), "kernel", "not finite")
        self.assertEqual(weight_in("m.keras"), 0)

    def blow_up_after_two_epochs(self, **options):
        config = {"boundaries": [1], "values": [0.25, 1e38]}
        rate = {"class_name": "PiecewiseConstantDecay", "config": config}
        return self.line("m.keras", rate=rate, **options)

    def test_leaves_patience_its_best_epoch_and_an_optimizer_that_can_go_on(self):
        self.blow_up_after_two_epochs(momentum=1e-9)
        self.kerf(*(TRAIN + "--epochs 9 --patience 3 --validation-data d.npz").split())
        self.assertEqual(weight_in("o.keras"), 0.75)
        self.kerf("train", "o.keras", "--data", "d.npz", "--output", "o.keras")
        self.assertEqual(weight_in("o.keras"), 0.875)

    def test_leaves_the_last_good_epoch(self):
        self.blow_up_after_two_epochs()
        np.savez("d.npz", x0=np.ones((4, 1)), y0=np.full((4, 1), 16))
        done = self.attempt(KERF, *(TRAIN + "--epochs 9").split())
        self.assertEqual((done.returncode, Path("o.keras").exists()), (1, False))
        self.assertIn("o.interrupted.keras", done.stderr)
        self.assertEqual(weight_in("o.interrupted.keras"), 12)

    def test_spares_checkpoints_and_saved_files_in_python(self):
        model, c = self.blow_up_after_two_epochs(), kerf.callbacks
        callbacks = [
            c.ModelCheckpoint("last.keras"),
            c.ModelCheckpoint("best.keras", "loss", 0, True),
        ]
        callbacks.append(c.EarlyStopping("loss", patience=2, restore_best_weights=True))
        x, y = np.ones((4, 1)), np.full((4, 1), 16)
        model.fit(x, y, epochs=9, verbose=0, callbacks=callbacks)
        kept = weight_in("last.keras"), weight_in("best.keras"), model.get_weights()[0].item()
        self.assertEqual(kept, (12, 12, 12))
        model.fit(x, y, verbose=0)
        self.assertRaisesRegex(kerf.Error, "not finite", model.save, "best.keras")
        model.save("new.keras")

    def test_a_monitor_that_can_choose_no_epoch_is_refused(self):
        self.assert_refused((TRAIN + "--patience 1 --monitor val_loss").split(), "only loss")


class Backups(LineCase):
    def test_outlast_other_runs_to_the_same_output(self):
        self.assertIn("with --resume", self.interrupt())
        kept = [Path(name) for name in ("o.backup/backup.npz", "o.interrupted.keras")]
        before = [path.read_bytes() for path in kept]
        self.kerf(*TRAIN.split())
        self.assertRegex(self.interrupt(), "o.interrupted-2.keras.*--backup-dir o.backup-2")
        self.assertEqual([path.read_bytes() for path in kept], before)

    def test_are_resumed_by_their_own_run_alone(self):
        self.interrupt()
        self.line("weights.keras", weight=5)
        self.line("layers.keras", activation="tanh")
        np.savez("rows.npz", x0=np.zeros((4, 1)), y0=np.ones((4, 1)))
        np.savez("labels.npz", x0=np.ones((4, 1)), y0=np.zeros((4, 1)))
        for old, new, word in (
            ("m.keras", "weights.keras", "starting weight"),
            ("m.keras", "layers.keras", "activation"),
            ("d.npz", "rows.npz", "training inputs"),
            ("d.npz", "labels.npz", "training targets"),
            ("--resume", "--resume --learning-rate 0.1", "learning rate"),
            ("--resume", "--resume --loss mae", "losses"),
            ("--resume", "--resume --no-shuffle", "shuffle"),
        ):
            self.assert_refused((TRAIN + "--resume").replace(old, new).split(), "another run", word)
        self.kerf(*(TRAIN + "--resume").split())
        self.assertFalse(Path("o.backup").exists())


class Endings(LineCase):
    def test_a_hang_up_or_a_signal_that_comes_twice_leaves_a_backup(self):
        # If the tests run under nohup, the command would inherit that and ignore the signal.
        self.addCleanup(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_DFL))
        for signals in (signal.SIGHUP,), (signal.SIGTERM, signal.SIGTERM), (signal.SIGUSR1,):
            self.interrupt(ENDLESS + "--resume", signals)
            self.assertGreaterEqual(weight_in("o.interrupted.keras"), 0.5)
        self.assertFalse(Path("o.interrupted-2.keras").exists())

    def test_a_closed_progress_pipe_ends_nothing(self):
        run = self.start(TRAIN + "--epochs 3000")
        run.stderr.close()
        self.assertEqual((run.wait(), weight_in("o.keras")), (0, 1))

    def test_data_that_is_rewritten_is_never_trained_on(self):
        train = "train m.keras --data x.npy --labels y.npy --output o.keras --steps-per-epoch 1 "
        np.save("x.npy", np.ones((99999, 1), "f4"))
        np.save("y.npy", np.ones((99999, 1), "f4"))
        run = self.start(train + "--epochs 3000")
        np.save("x.npy", np.ones(1))
        run.communicate()
        self.assertEqual((run.returncode, weight_in("o.keras")), (0, 1))

        # Too large to be copied. Nearly all of it is a hole, which takes no room.
        for name in "x.npy", "y.npy":
            np.lib.format.open_memmap(name, "w+", "f8", (2**25 + 1, 1))[:32] = 1
        run = self.start(train + "--epochs 999999 --no-shuffle")
        np.save("x.npy", np.ones(1))
        self.assertRegex(run.communicate()[1], '"x.npy" was rewritten.*o.interrupted.keras')
        self.assertEqual((run.returncode, weight_in("o.interrupted.keras")), (1, 0.5))
