"""`peers.py PEER MODE THREADS MODELS CODE` times one peer in float32, on the files in MODELS.

It answers each line of JSON with another: {"open": CASE} builds the case and calls it once, and
{"seconds": S} times it for that long. What the peers compile is kept in the folder CODE.
"""

import gc
import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from workloads import Case

Step = Callable[[], object]

# Reading the clock then takes under a thousandth of a block's time.
BLOCK_SECONDS = 2e-4
OVERHEAD_SECONDS = 0.01
IDENTITY = Case("identity", 1)


@dataclass(frozen=True)
class Options:
    mode: str
    threads: int
    models: Path


def keras_model(case: Case) -> Any:
    model = case.workload.model()
    if case.train:
        model.optimizer.build(model.trainable_variables)
    return model


def jax_step(case: Case, _: Options) -> Step:
    import jax

    # Each call is waited for, so handing it to another thread only costs time.
    jax.config.update("jax_cpu_enable_async_dispatch", False)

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


def tensorflow_step(case: Case, _: Options, xla: bool = False) -> Step:
    import tensorflow as tf

    model = keras_model(case)
    x, y = map(tf.constant, case.data())
    function, given = (model.train_step, (x, y)) if case.train else (model, x)
    compiled = tf.function(function, jit_compile=xla, autograph=False)
    step = partial(compiled.get_concrete_function(given), given)
    vars(step)["model"] = model  # A traced function does not keep its variables alive.
    return step


def torch_step(case: Case, options: Options, compiled: bool = False) -> Step:
    import torch
    from twins import twin

    torch.set_flush_denormal(True)  # As all the others do.
    torch.set_num_threads(options.threads)
    if case != IDENTITY:  # That is opened second, and must not disturb the first.
        torch.set_grad_enabled(case.train)
        torch.compiler.reset()
    model, x, y = twin(case, channels_last=options.mode != "NCHW")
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


def onnxruntime_step(case: Case, options: Options) -> Step:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    # The identity's idle threads would spin beside the model's.
    settings.intra_op_num_threads = 1 if case == IDENTITY else options.threads
    settings.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(options.models / case.file("onnx"), settings)
    return partial(session.run, None, {"x": channels_first(case)})


def openvino_step(case: Case, options: Options) -> Step:
    # The package's converter reports its use over the network as it is imported.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": options.threads,
    }
    model = openvino.Core().compile_model(options.models / case.file(options.mode), "CPU", settings)
    request = model.create_infer_request()
    x = channels_first(case) if options.mode == "onnx" else case.data()[0]
    request.set_input_tensor(openvino.Tensor(x))
    return partial(request.infer, share_outputs=True)


def litert_step(case: Case, options: Options) -> Step:
    from ai_edge_litert.interpreter import Interpreter

    path = options.models / case.file("tflite")
    interpreter = Interpreter(str(path), num_threads=options.threads)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], case.data()[0])
    return partial(interpreter.invoke)


STEPS: dict[str, Callable[[Case, Options], Step]] = {
    "onnxruntime": onnxruntime_step,
    "openvino": openvino_step,
    "litert": litert_step,
    "jax": jax_step,
    "tensorflow": tensorflow_step,
    "xla": partial(tensorflow_step, xla=True),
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
    return 1e3 * statistics.median(times[1:] or times)  # The first met cold caches.


def configure(peer: str, mode: str, threads: int, code: Path) -> None:
    """The frameworks read these as they are imported."""
    os.environ["KERAS_BACKEND"] = "jax" if peer == "jax" else "tensorflow"
    for name in "PJRT_NPROC", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS":
        os.environ[name] = str(threads)
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(mode != "Eigen"))
    if peer == "xla":
        os.environ["XLA_FLAGS"] = f"--xla_cpu_use_thunk_runtime={str(mode == 'thunks').lower()}"
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(code / "jax")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(code / "inductor")
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Workers would outlive a turn.


def serve(peer: str, options: Options) -> None:
    # Libraries print, so the answers get a copy of the standard output to themselves.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    steps: list[Step] = []
    for request in map(json.loads, sys.stdin):
        if "open" in request:
            steps.clear()
            gc.collect()
            steps += (STEPS[peer](case, options) for case in (Case(**request["open"]), IDENTITY))
            answer = {"first_call_ms": 1e3 * seconds_each(steps[0], 1)}
            steps[1]()
        else:
            answer = {"median_ms": median_ms(steps[0], request["seconds"])}
            answer["overhead_ms"] = median_ms(steps[1], OVERHEAD_SECONDS)
        answer["peak_rss_mib"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    peer, mode, threads, models, code = sys.argv[1:]
    configure(peer, mode, int(threads), Path(code))
    serve(peer, Options(mode, int(threads), Path(models)))
