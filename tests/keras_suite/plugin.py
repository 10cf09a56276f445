"""What Keras's tests expect of their conftest.py, and of the version that they were written for."""

import json
import os
import sys
from typing import Any

import keras
import pytest
from keras.src import backend, ops
from keras.src.backend import common, config
from keras.src.backend.common import (
    autocast_scope,
    dtypes,
    keras_tensor,
    masking,
    stateless_scope,
    symbolic_scope,
    variables,
)

_ORIGINS = backend.ops, config, dtypes, variables, keras_tensor, masking
_ORIGINS += autocast_scope, stateless_scope, symbolic_scope
_MOVED = {"random_seed_dtype": backend.random.seed_dtype}


def _where_it_was_in_3_15(name: str) -> Any:
    for module in () if name.startswith("__") else _ORIGINS:
        if hasattr(module, name):
            return getattr(module, name)
    if name in _MOVED or hasattr(backend.rnn, name):
        return _MOVED.get(name) or getattr(backend.rnn, name)
    raise AttributeError(name)


backend.__getattr__ = common.__getattr__ = _where_it_was_in_3_15
ops.random = keras.random
sys.modules["conftest"] = sys.modules[__name__]


def skip_if_backend(name: str, reason: str) -> Any:
    return pytest.mark.skipif(config.backend() == name, reason=reason)


def _record(test: str, outcome: str, detail: str = "") -> None:
    with open(os.environ["KERF_SUITE_LOG"], "a") as log:
        print(json.dumps([test, outcome, detail]), file=log)


def pytest_collection_modifyitems(items: list[Any]) -> None:
    with open(os.environ["KERF_SUITE_CHOICE"]) as file:
        choice = json.load(file)
    only, done = choice["only"], set(choice["done"])
    chosen = items[:: choice["stride"]] if only is None else [i for i in items if i.nodeid in only]
    items[:] = [item for item in chosen if item.nodeid not in done]


def pytest_collectreport(report: Any) -> None:
    if report.failed:
        _record(report.nodeid, "failed", report.longreprtext)


def pytest_runtest_logstart(nodeid: str) -> None:
    _record(nodeid, "crashed")  # Unless a later line says otherwise.


def pytest_runtest_setup() -> None:
    keras.utils.set_random_seed(0)


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        _record(report.nodeid, report.outcome, report.longreprtext)
