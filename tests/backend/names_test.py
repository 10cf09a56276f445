"""docs/layers.md's list of what the C++ library lacks is all that it lacks of Keras."""

import inspect
import re
import unittest

import kerf.keras  # noqa: F401

# isort: split
import keras
from workspace import ROOT


def named_on(page, heading):
    section = (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return set(re.findall(r"`(\w+)`", section))


def classes_of(module):
    return {kind.__name__ for kind in vars(module).values() if inspect.isclass(kind)}


class Names(unittest.TestCase):
    def test_each_of_kerass_classes_is_documented_as_there_or_lacking(self):
        lacking = named_on("layers.md", "Not supported")
        present = named_on("layers.md", "Supported") | named_on("layers.md", "Inference only")
        for heading in "Optimizers", "Losses", "Metrics":
            present |= named_on("training.md", heading)
        modules = keras.layers, keras.losses, keras.metrics, keras.optimizers
        kerass = set().union(*map(classes_of, modules)) - {
            "InputSpec",
            "Loss",
            "Metric",
            "Optimizer",
        }
        present.add("GroupedQueryAttention")  # The class of GroupQueryAttention.
        self.assertEqual(kerass - present, lacking - present)
