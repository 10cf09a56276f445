"""Times one peer on one workload in float32: inference at batch 1, or an Adam training step."""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from workloads import WORKLOADS

Step = Callable[[], object]


def batch(args: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    workload = WORKLOADS[args.workload]
    return workload.batch(workload.train_batch if args.train else 1)


def keras_model(args: argparse.Namespace) -> Any:
    model = WORKLOADS[args.workload].model()
    if args.train:
        model.optimizer.build(model.trainable_variables)
    return model


def jax_step(args: argparse.Namespace) -> Step:
    import jax

    model = keras_model(args)
    x, y = map(jax.numpy.asarray, batch(args))
    weights = [v.value for v in model.trainable_variables]
    fixed = [v.value for v in model.non_trainable_variables]
    if not args.train:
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


def tensorflow_step(args: argparse.Namespace) -> Step:
    import tensorflow as tf

    model = keras_model(args)
    x, y = map(tf.constant, batch(args))
    if args.train:
        return partial(tf.function(model.train_step).get_concrete_function((x, y)), (x, y))
    return partial(tf.function(model).get_concrete_function(x), x)


def tflite_step(args: argparse.Namespace) -> Step:
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    x, _ = batch(args)
    traced = tf.function(keras_model(args)).get_concrete_function(tf.constant(x))
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    flat = tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert()
    interpreter = tf.lite.Interpreter(model_content=flat, num_threads=args.threads)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    return partial(interpreter.invoke)


def torch_case(args: argparse.Namespace) -> tuple[Any, Any, Any]:
    import torch
    from twins import TWINS

    torch.set_num_threads(args.threads)
    model = TWINS[args.workload]().train(args.train)
    x, y = map(torch.from_numpy, batch(args))
    if x.ndim == 4:
        model, x = model.to(memory_format=torch.channels_last), x.permute(0, 3, 1, 2)
    return model, x, y.long()


def torch_step(args: argparse.Namespace, compiled: bool = False) -> Step:
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    import torch

    model, x, y = torch_case(args)
    forward = torch.compile(model) if compiled else model
    torch.set_grad_enabled(args.train)
    if not args.train:
        return partial(forward, x)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(forward(x), y).backward()
        optimizer.step()

    return step


def export_onnx(args: argparse.Namespace, path: Path) -> np.ndarray:
    import torch

    model, x, _ = torch_case(args)
    torch.onnx.export(model, (x.contiguous(),), path, input_names=["x"], dynamo=False)
    return np.ascontiguousarray(x.numpy())


def onnxruntime_step(args: argparse.Namespace) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    with tempfile.TemporaryDirectory() as folder:
        x = export_onnx(args, Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), options)
    return partial(session.run, None, {"x": x})


PEERS: dict[str, Callable[[argparse.Namespace], Step]] = {
    "jax": jax_step,
    "tensorflow": tensorflow_step,
    "torch": torch_step,
    "inductor": partial(torch_step, compiled=True),
    "tflite": tflite_step,
    "onnxruntime": onnxruntime_step,
}
INFERENCE_ONLY = ("tflite", "onnxruntime")


def timed(step: Step) -> float:
    start = time.perf_counter()
    step()
    return 1e3 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=2)
    args = parser.parse_args()
    if args.train and args.peer in INFERENCE_ONLY:
        parser.error(f"{args.peer} does not train")

    # Keras reads this when imported, which importing TensorFlow already does.
    os.environ["KERAS_BACKEND"] = "jax" if args.peer == "jax" else "tensorflow"
    # XLA and TensorFlow size their pools from the affinity mask.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    step = PEERS[args.peer](args)
    first, *_ = (timed(step) for _ in range(3))
    times: list[float] = []
    deadline = time.perf_counter() + args.seconds
    while len(times) < 5 or time.perf_counter() < deadline:
        times.append(timed(step))
    print(json.dumps({**vars(args), "first_ms": first, "median_ms": statistics.median(times)}))


if __name__ == "__main__":
    main()
