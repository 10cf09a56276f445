"""Exporting, and the exported library, leave their host's settings alone."""

import os
import signal
from pathlib import Path

import numpy as np
from cli_case import CliCase, import_kerf, needs

HERE = Path(__file__).resolve().parent


class GuestTest(CliCase):
    def tagger(self):
        config = self.sequential(
            [None, 7, 512],
            ("Dense", {"units": 512, "activation": "relu"}),
            ("Dense", {"units": 10, "activation": "softmax"}),
        )
        return self.with_weights(config, np.ones((1, 7, 512)), np.ones((1, 7, 10)))

    @needs("gcc")
    def test_a_library_serves_a_host_that_traps_rounds_upwards_and_forks(self):
        flags = "--cpu", "native", "--train", "--batch-size", 1
        self.kerf("compile", self.tagger(), "--output", "model.o", *flags)
        self.call("gcc", "-I.", HERE / "host.c", "model.o", "-o", "host", "-lm", "-pthread")
        self.call("./host")

    def test_linking_keeps_the_hosts_signal_handlers(self):
        received = []
        before = signal.signal(signal.SIGUSR1, lambda number, _: received.append(number))
        self.addCleanup(signal.signal, signal.SIGUSR1, before)
        model = import_kerf().load(self.tagger())
        for _ in range(2):
            model.export("libmodel.so", cpus=["native"])
            os.kill(os.getpid(), signal.SIGUSR1)
        self.assertEqual(received, [signal.SIGUSR1] * 2)
