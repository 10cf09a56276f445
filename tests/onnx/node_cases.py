"""ONNX's own node tests. Each passes, or is refused for a cause that lacking.txt names."""

import re
import warnings
from pathlib import Path

import kerf
import numpy as np
from kerf.onnx import backend
from onnx.backend.test.loader import load_model_tests
from tally import Tally, fail

import onnx

LINES = Path(__file__).with_name("lacking.txt").read_text().splitlines()
LACKING = re.compile("|".join(line for line in LINES if line and not line.startswith("#")))
# Their expected values are NumPy's draws. Shapes and types are still compared.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio))")


def inverse_dft(x, *axis):
    y = np.fft.ifft(x[..., 0] + 1j * x[..., 1], axis=1)
    return np.stack([y.real, y.imag], -1)


def causal_attention(q, k, v):
    weights = np.tril(np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])))
    return weights / weights.sum(3, keepdims=True) @ v


# Their expected values have rounding errors of the size of their tolerance. They are held to these
# formulas in float64, must be nearer to them than those values are, and do not count as passes.
INEXACT = {
    "test_dft_inverse": inverse_dft,
    "test_dft_inverse_opset19": inverse_dft,
    "test_attention_4d_causal_fp16_expanded": causal_attention,
}


def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def compare(got, want, case):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{got.dtype} {got.shape}"
    if RANDOM.match(case.name):
        return
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
    else:  # As ONNX's own runner has it, bfloat16 may be off by two units in the last place.
        rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, case.atol)


def check(case):
    try:
        prepared = backend.prepare(case.model, threads=1, cache=False)
        for inputs, outputs in case.data_sets:
            results = prepared.run(list(map(as_array, inputs)))
            if formula := INEXACT.get(case.name):
                exact = formula(*(np.asarray(x, float) for x in inputs))
                np.testing.assert_allclose(results[0], exact, case.rtol, case.atol)
                ours, theirs = (np.abs(y[0] - exact).mean() for y in (results, outputs))
                assert ours < theirs, f"its error is {ours}, and the expected values' {theirs}"
                return "right, where the expected values are not"
            for got, want in zip(results, outputs, strict=True):
                compare(got, as_array(want), case)
    except kerf.Error as error:
        cause = LACKING.search(str(error))
        return f"refused: {cause[0]}" if cause else fail(case.name, error)
    except AssertionError as error:
        return fail(case.name, " ".join(str(error).split())[:300])
    return Tally(passed=1)
