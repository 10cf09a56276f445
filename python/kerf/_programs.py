"""What is done with a model's program: exporting it, and looking at it.

Each function takes a kerf.Model, or a Keras model that is on Kerf's backend.
"""

import importlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ._core import Error
from ._options import Path, Shape, as_json, keras_of, sizes

Form = Literal["ir", "diff", "remarks", "llvm", "asm"]


@dataclass(frozen=True)
class Profile:
    """Where a call's time goes. It prints as a table, and `trace` is for Perfetto."""

    milliseconds: float
    kernels: list[dict[str, Any]]
    layers: list[dict[str, Any]]
    advice: list[str]
    table: str = field(repr=False)
    trace: str = field(repr=False)

    def __str__(self) -> str:
        return self.table


@dataclass(frozen=True)
class Quantization:
    """What `quantize` changed. It prints as a table; the fields are those of C++'s report."""

    before: dict[str, Any]
    after: dict[str, Any]
    outputs: list[dict[str, Any]]
    layers: list[dict[str, Any]]
    table: str = field(repr=False)

    def __str__(self) -> str:
        return self.table


@dataclass(frozen=True)
class LibrarySize:
    """What an exported library takes, in bytes. For an ONNX file all are zero."""

    code: int
    weights: int
    workspace: int
    state: int
    arrays: int


def _source(model: Any) -> Any:
    """Something with the methods `_program` and `_batch`."""
    if hasattr(model, "_program"):
        return model
    if (keras := keras_of(model)) is None or not isinstance(model, keras.Model):
        raise TypeError(f"{model!r} is not a model. Open a file with kerf.load.")
    if (backend := keras.backend.backend()) != "kerf":
        raise Error(
            f'Keras is on its "{backend}" backend. Put `import kerf.keras` first in the script, '
            "or pass kerf.from_keras(model)."
        )
    return importlib.import_module("keras_kerf.src.program").ProgramSource(model)


def export(
    model: Any, filepath: Path, *, shapes: Sequence[Shape] = (), **options: Any
) -> LibrarySize:
    """Writes NAME.onnx, or a library such as libNAME.so or NAME.wasm with its header or module.

    `shapes` has one for each input, such as (None, "..256") for any batch of up to 256 steps.
    The other keywords are the fields of C++'s `ExportOptions`, such as `cpus` and `train`.
    """
    given = as_json(shapes=[sizes(shape) for shape in shapes], library=options)
    return LibrarySize(*_source(model)._program(shapes=shapes).export(os.fspath(filepath), given))


def quantize(
    model: Any, filepath: Path, x: Any = None, y: Any = None, **options: Any
) -> Quantization:
    """Writes an ONNX file in int8, for inputs like `x`. With targets `y`, it reports metrics.

    The keywords are the fields of C++'s `QuantizeOptions`, such as `weights_only` and `max_drop`.
    """
    source = _source(model)
    samples = None if x is None else source._batch(x, y)
    # Its own inputs, if it has them, keep their free sizes.
    program = source._program(None if getattr(model, "inputs", None) else x)
    table, text = program.quantize(samples, os.fspath(filepath), as_json(**options))
    return Quantization(**json.loads(text), table=table)


def ir(
    model: Any, x: Any = None, y: Any = None, *, after: str = "", only: str = "", form: Form = "ir"
) -> str:
    """The program for a batch like `x`, by default one sample. With `y`, a training step."""
    source = _source(model)
    options = as_json(train=y is not None, after=after, only=only, form=form)
    return str(source._program(x, y).text(source._batch(x, y), options))


def profile(model: Any, x: Any = None, y: Any = None, *, seconds: float = 1.0) -> Profile:
    """Times each kernel on a batch, as `ir` takes it. The weights stay as they are."""
    source = _source(model)
    table, text, trace = source._program(x, y).profile(source._batch(x, y), y is not None, seconds)
    figures = json.loads(text)
    return Profile(
        figures["ms"], figures["kernels"], figures["layers"], figures["advice"], table, trace
    )


def view(model: Any, filepath: Path, x: Any = None, y: Any = None, *, seconds: float = 1.0) -> None:
    """Writes one HTML page with the program after each pass, its kernels and their times."""
    source = _source(model)
    source._program(x, y).view(source._batch(x, y), os.fspath(filepath), y is not None, seconds)
