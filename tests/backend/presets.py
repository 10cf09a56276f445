"""Pretrained KerasHub models beside JAX. They download 1.5 GB, so they are not among the tests."""

import sys
import unittest

import beside_jax
import numpy as np
import tally


class Presets(beside_jax.BesideJax):
    def check_encoder(self, model):
        expected, found = self.on_both("preset_outputs.py", model)
        error = abs(np.subtract(found["outputs"], expected["outputs"])).max()
        error /= np.abs(expected["outputs"]).max()
        self.assertLess(error, 1e-4)
        difference = self.assert_same_logs(expected["logs"], found["logs"])
        self.assertLess(found["logs"][-1]["loss"], found["logs"][0]["loss"])
        print(
            f"{model}: outputs off by {error:.1e}, losses by {difference:.1e}", file=sys.__stderr__
        )

    def check_generation(self, model):
        expected, found = self.on_both("preset_outputs.py", f"language_model:{model}")
        self.assertEqual(found["tokens"], expected["tokens"])
        self.assertEqual(found["texts"], expected["texts"])
        times = f"{found['seconds']:.2f} s, and JAX {expected['seconds']:.2f} s"
        print(f"{model}: {times}, for {found['texts'][0]!r}", file=sys.__stderr__)

    def test_distilbert(self):
        self.check_encoder("text_encoder:distilbert/distilbert-base-uncased")

    def test_vit(self):
        self.check_encoder("image_encoder:google/vit-base-patch16-224")

    def test_distilgpt2(self):
        self.check_generation("distilbert/distilgpt2")

    def test_smollm2(self):
        self.check_generation("HuggingFaceTB/SmolLM2-135M-Instruct")

    def test_the_transfer_learning_example(self):
        self.check_example("transfer_learning")

    def test_the_fine_tuning_example(self):
        self.check_example("fine_tuning")


if __name__ == "__main__":
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{part}*" for part in sys.argv[1:]] or None
    sys.exit(tally.of_suite(loader.loadTestsFromTestCase(Presets)).report())
