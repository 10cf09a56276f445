"""The groups of cases whose answers come from the Keras that is in use."""

import importlib

from framework import LEGACY, keras
from recipe import Recipe


def groups() -> list[str]:
    if LEGACY:
        return ["legacy"]
    is_revised = [int(part) for part in keras.__version__.split(".")[:2]] >= [3, 16]
    revised = ["revised"] if is_revised else []
    if keras.backend.backend() == "tensorflow":
        return ["habits", "text", *revised]
    return ["core", "conv", "sequence", "graph", "ops", "options", "media", "train", *revised]


def recipes() -> dict[str, Recipe]:
    """By GROUP/NAME."""
    return {
        f"{group}/{name}": recipe
        for group in groups()
        for name, recipe in importlib.import_module(group).CASES.items()
    }
