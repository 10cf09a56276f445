"""A process that times one peer in float32. It answers each line of JSON with another:

{"open": CASE} builds the case and warms it up, and {"seconds": S} times it for that long.
"""

import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from workloads import Case

Step = Callable[[], object]

# Reading the clock then takes under a thousandth of a block's time.
BLOCK_SECONDS = 2e-4


def keras_model(case: Case) -> Any:
    model = case.workload.model()
    if case.train:
        model.optimizer.build(model.trainable_variables)
    return model


def jax_step(case: Case, _: Path) -> Step:
    import jax

    model = keras_model(case)
    x, y = map(jax.numpy.asarray, case.data())
    weights = [v.value for v in model.trainable_variables]
    fixed = [v.value for v in model.non_trainable_variables]
    if not case.train:
        forward = jax.jit(lambda w, f, x: model.stateless_call(w, f, x)[0])
        return lambda: forward(weights, fixed, x).block_until_ready()

    def loss(weights: Any, fixed: Any, x: Any, y: Any) -> Any:
        logits, fixed = model.stateless_call(weights, fixed, x, training=True)
        return model.loss(y, logits), fixed

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, x: Any, y: Any) -> Any:
        weights, fixed, slots = state
        gradients, fixed = jax.grad(loss, has_aux=True)(weights, fixed, x, y)
        weights, slots = model.optimizer.stateless_apply(slots, gradients, weights)
        return weights, fixed, slots

    state = weights, fixed, [v.value for v in model.optimizer.variables]

    def step() -> None:
        nonlocal state
        state = jax.block_until_ready(update(state, x, y))

    return step


def tensorflow_step(case: Case, _: Path) -> Step:
    import tensorflow as tf

    model = keras_model(case)
    x, y = map(tf.constant, case.data())
    if case.train:
        return partial(tf.function(model.train_step).get_concrete_function((x, y)), (x, y))
    return partial(tf.function(model).get_concrete_function(x), x)


def torch_step(case: Case, _: Path, compiled: bool = False) -> Step:
    import torch
    from twins import twin

    torch.set_num_threads(case.threads)
    torch.set_grad_enabled(case.train)
    torch.compiler.reset()
    model, x, y = twin(case)
    forward = torch.compile(model, dynamic=False) if compiled else model
    if not case.train:
        return partial(forward, x)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(forward(x), y).backward()
        optimizer.step()

    return step


def channels_first(case: Case) -> np.ndarray:
    x, _ = case.data()
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2)) if x.ndim == 4 else x


def onnxruntime_step(case: Case, folder: Path) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.threads
    session = onnxruntime.InferenceSession(folder / case.file("onnx"), options)
    return partial(session.run, None, {"x": channels_first(case)})


def openvino_step(case: Case, folder: Path) -> Step:
    # The package's converter reports its use over the network as it is imported.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": case.threads,
    }
    model = openvino.Core().compile_model(folder / case.file("onnx"), "CPU", settings)
    request = model.create_infer_request()
    request.set_input_tensor(openvino.Tensor(channels_first(case)))
    return partial(request.infer, share_outputs=True)


def litert_step(case: Case, folder: Path) -> Step:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(folder / case.file("tflite")), num_threads=case.threads)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], case.data()[0])
    return partial(interpreter.invoke)


STEPS: dict[str, Callable[[Case, Path], Step]] = {
    "onnxruntime": onnxruntime_step,
    "openvino": openvino_step,
    "litert": litert_step,
    "jax": jax_step,
    "tensorflow": tensorflow_step,
    "torch": torch_step,
    "inductor": partial(torch_step, compiled=True),
}


def seconds_each(step: Step, calls: int) -> float:
    start = time.perf_counter()
    for _ in repeat(None, calls):
        step()
    return (time.perf_counter() - start) / calls


def median_ms(step: Step, seconds: float) -> float:
    deadline = time.perf_counter() + seconds
    calls, times = 1, [seconds_each(step, 1)]
    while time.perf_counter() < deadline:
        calls = max(calls, int(BLOCK_SECONDS / times[-1]))
        times.append(seconds_each(step, calls))
    return 1e3 * statistics.median(times)


def serve(peer: str, folder: Path) -> None:
    # Libraries print, so the answers get a copy of the standard output to themselves.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # These are read on import.
    os.environ["KERAS_BACKEND"] = "jax" if peer == "jax" else "tensorflow"
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    for request in map(json.loads, sys.stdin):
        if "open" in request:
            step = STEPS[peer](Case(**request["open"]), folder)
            answer = {"first_call_ms": 1e3 * seconds_each(step, 1)}
        else:
            answer = {"median_ms": median_ms(step, request["seconds"])}
        answer["peak_rss_mib"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
