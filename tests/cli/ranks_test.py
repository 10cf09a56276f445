"""Batch normalization under mpirun, beside one process."""

import json
from pathlib import Path

import numpy as np
from cli_case import KERF, CliCase
from workspace import TOOLCHAIN

MPIRUN = TOOLCHAIN / "bin/mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"
LOCALLY = "--mca", "btl", "self,sm", "--mca", "mpi_yield_when_idle", 1
TABLE = [("Dense", {"units": 8}), ("BatchNormalization", {"momentum": 0.5})]
MASKED = [("Masking", {}), *TABLE, ("GlobalAveragePooling1D", {})]
IMAGES = [
    ("Conv2D", {"filters": 3, "kernel_size": 2}),
    ("BatchNormalization", {"momentum": 0.5, "synchronized": True}),
    ("ReLU", {}),
    ("BatchNormalization", {"momentum": 0.5}),
    ("Flatten", {}),
]


class RanksTest(CliCase):
    def test_batch_normalization_sees_the_whole_batch(self):
        random = np.random.default_rng(0)
        # Shares are uneven, and in the last batch of two samples one of the three ranks is idle.
        for shape, layers in ([4], TABLE), ([3, 4], MASKED), ([4, 4, 2], IMAGES):
            with self.subTest(shape=shape):
                x, y = random.normal(1, 2, (12, *shape)), random.normal(size=(12, 1))
                if layers is MASKED:
                    x[::3, 1:] = 0
                config = self.sequential([None, *shape], *layers, ("Dense", {"units": 1}))
                model = self.with_weights(config, x, y)
                train = ["train", model, "--data", "step.npz", "--batch-size", 5, "--epochs", 2]
                train += ["--optimizer", "sgd", "--no-shuffle", "--threads", 1, "--distribute"]
                self.kerf(*train, "--output", "one.keras", "--history", "one.json")
                ranks = *MPIRUN, *LOCALLY, "-n", 3, KERF
                self.call(*ranks, *train, "--output", "three.keras", "--history", "three.json")
                one, three = (json.loads(Path(f).read_text()) for f in ("one.json", "three.json"))
                np.testing.assert_allclose(three["loss"], one["loss"], rtol=1e-4)
                np.testing.assert_allclose(
                    self.predict("three.keras", x), self.predict("one.keras", x), atol=1e-4
                )
