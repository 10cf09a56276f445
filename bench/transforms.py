"""Times Kerf's function transforms beside JAX's, in turns, after checking that they agree."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from compare import processor

PROGRAM = Path(__file__).resolve().parents[1] / "bazel-bin/bench/transforms"
ROUNDS, SECONDS = 5, 0.4
RANDOM = np.random.default_rng(0)

Step = Callable[[], Any]


def normal(*shape: int, scale: float = 1) -> np.ndarray:
    return (scale * RANDOM.standard_normal(shape)).astype("float32")


def layers(*kernels: tuple[int, ...]) -> list[np.ndarray]:
    pairs = [(normal(*k, scale=np.prod(k[:-1]) ** -0.5), normal(k[-1], scale=0.1)) for k in kernels]
    return [weight for pair in pairs for weight in pair]


def mlp(w: list[Any], x: Any) -> Any:
    for i in range(0, len(w), 2):
        x = (jnp.tanh(x) if i else x) @ w[i] + w[i + 1]
    return x


# Each gives JAX's ways of writing a case, of which the fastest counts.


def jacobian(w: list[Any], x: Any) -> Iterator[Step]:
    for mode in jax.jacfwd, jax.jacrev:
        yield partial(jax.jit(lambda w, x, mode=mode: [mode(mlp, 1)(w, x)]), w, x)


def per_sample(w: list[Any], x: Any, y: Any) -> Iterator[Step]:
    def by_window(x: Any) -> Any:
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    def by_reshape(x: Any) -> Any:
        side = x.shape[1] // 2
        return x[:, : 2 * side, : 2 * side].reshape(1, side, 2, side, 2, -1).max((2, 4))

    def loss(pool: Callable[[Any], Any], w: list[Any], image: Any, target: Any) -> Any:
        x, axes = image[None], ("NHWC", "HWIO", "NHWC")
        for i in 0, 2:
            x = jax.lax.conv_general_dilated(x, w[i], (1, 1), "VALID", dimension_numbers=axes)
            x = pool(jax.nn.relu(x + w[i + 1]))
        return -(target * jax.nn.log_softmax(x.ravel() @ w[4] + w[5])).sum()

    for pool in by_window, by_reshape:
        yield partial(jax.jit(jax.vmap(jax.grad(partial(loss, pool)), (None, 0, 0))), w, x, y)


def physics(w: list[Any], x: Any) -> Iterator[Step]:
    def step(outer: Any, inner: Any, w: list[Any], points: Any) -> Any:
        def residual(w: list[Any], x: Any) -> Any:
            return jnp.trace(outer(inner(lambda x: mlp(w, x)[0]))(x)) + jnp.sin(x).prod()

        def loss(w: list[Any]) -> Any:
            return (jax.vmap(residual, (None, 0))(w, points) ** 2).mean()

        value, gradients = jax.value_and_grad(loss)(w)
        return [value, gradients[0], *(a - 1e-3 * b for a, b in zip(w, gradients, strict=True))]

    for outer, inner in product((jax.jacfwd, jax.jacrev), repeat=2):
        yield partial(jax.jit(partial(step, outer, inner)), w, x)


def eager_sum(_: list[Any], x: Any, y: Any) -> Iterator[Step]:
    yield lambda: [np.asarray(x + y)]


def microseconds(step: Step) -> float:
    times, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        jax.block_until_ready(step())
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def race(case: Callable[..., Iterator[Step]], w: list[np.ndarray], **data: np.ndarray) -> str:
    steps = list(case(jax.device_put(w), **jax.device_put(data)))
    with tempfile.TemporaryDirectory() as folder:
        given, results = f"{folder}/data.npz", f"{folder}/results.npz"
        arrays: dict[str, Any] = data | {f"w{i}": weight for i, weight in enumerate(w)}
        np.savez(given, **arrays)
        command = [str(PROGRAM), case.__name__, given, results, str(SECONDS)]
        rounds = [
            [float(subprocess.check_output(command)), *map(microseconds, steps)]
            for _ in range(ROUNDS)
        ]
        for step in steps:
            for got, want in zip(np.load(results).values(), step(), strict=False):
                np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max())
    kerf, *peers = np.median(rounds, axis=0)
    return f"| `{case.__name__}` | {kerf:.1f} | {min(peers):.1f} | {min(peers) / kerf:.2f} |"


def main() -> None:
    print(f"{processor(len(os.sched_getaffinity(0)))}; JAX {jax.__version__}")
    print("| Case | Kerf, µs | JAX, µs | Kerf's speed over JAX's |\n|---|--:|--:|--:|")
    print(race(jacobian, layers(*pairwise([256] * 4)), x=normal(256)))
    cnn = layers((3, 3, 1, 16), (3, 3, 16, 32), (800, 10))
    print(race(per_sample, cnn, x=normal(64, 28, 28, 1), y=np.abs(normal(64, 10))))
    print(race(physics, layers(*pairwise([2, 64, 64, 64, 1])), x=normal(1024, 2)))
    print(race(eager_sum, [], x=normal(4, 4), y=normal(4, 4)))


if __name__ == "__main__":
    main()
