"""Connectionist temporal classification (Graves et al., 2006)."""

from collections import defaultdict
from typing import Any

import numpy as np
from kerf import Error

from ... import dtypes
from ...operands import Operand, as_float, cast, numbers_for
from ...tensor import Tensor
from .. import math
from .. import numpy as knp
from ..control_flow import scan
from .activations import log_softmax, one_hot

_IMPOSSIBLE = -1e5  # The log of 0, but finite, so that gradients are.


def _at_least_float32(x: Operand) -> Tensor:
    tensor = as_float(x)
    return cast(tensor, dtypes.result_type(tensor.dtype_name, "float32"))


def ctc_loss(
    target: Operand,
    output: Operand,
    target_length: Operand,
    output_length: Operand,
    mask_index: int = 0,
) -> Tensor:
    logs, labels = log_softmax(_at_least_float32(output)), cast(target, "int32")
    batch, steps, classes = logs.shape
    # An alignment walks through these states: blank, label, blank, ..., label, blank.
    blanks = knp.full_like(labels, mask_index % classes)
    states = knp.stack([blanks, labels], -1).reshape(batch, -1)
    states = knp.pad(states, [(0, 0), (0, 1)], constant_values=mask_index % classes)
    count = states.shape[1]

    def shifted(x: Tensor, by: int, filler: float) -> Tensor:
        return knp.pad(x, [(0, 0), (by, 0)], constant_values=filler)[:, :count]

    may_skip_blank = (knp.arange(count) % 2 == 1) & (states != shifted(states, 2, -1))
    emissions = knp.einsum("btc,bsc->tbs", logs, one_hot(states, classes, dtype=logs.dtype))
    is_running = knp.arange(steps)[:, None, None] < cast(output_length, "int32").reshape(batch, 1)

    def advance(alpha: Tensor, step: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        skip = knp.where(may_skip_blank, shifted(alpha, 2, _IMPOSSIBLE), _IMPOSSIBLE)
        arrivals = knp.logaddexp(knp.logaddexp(alpha, shifted(alpha, 1, _IMPOSSIBLE)), skip)
        return knp.where(step[1], arrivals + step[0], alpha), None

    start = shifted(knp.full((batch, count), _IMPOSSIBLE, logs.dtype), 1, 0)
    alpha, _ = scan(advance, start, (emissions, is_running))
    to_end = 2 * cast(target_length, "int32").reshape(batch, 1) - knp.arange(count)
    return -math.logsumexp(knp.where((to_end == 0) | (to_end == 1), alpha, -np.inf), -1)


def _greedy(inputs: Tensor, lengths: Tensor, merges: bool, blank: int) -> tuple[Tensor, Tensor]:
    is_running = knp.arange(inputs.shape[1]) < lengths[:, None]
    best = knp.argmax(inputs, -1)
    is_kept = is_running & (best != blank)
    if merges:
        is_kept &= best != knp.pad(best, [(0, 0), (1, 0)], constant_values=-1)[:, :-1]
    kept_first = knp.argsort(cast(~is_kept, "int32"))
    paths = knp.take_along_axis(knp.where(is_kept, best, -1), kept_first, -1)
    return paths[None], -knp.sum(knp.where(is_running, knp.max(inputs, -1), 0), 1, keepdims=True)


def _beam_search(logs: np.ndarray, width: int, blank: int) -> list[tuple[tuple[int, ...], float]]:
    """The likeliest labellings of one sequence, with their log-probabilities."""
    # Of each prefix: its log-probability if a blank came last, and if its last label did.
    beams: dict[tuple[int, ...], Any] = {(): np.array([0, -np.inf])}
    for frame in logs:
        grown: dict[tuple[int, ...], Any] = defaultdict(lambda: np.full(2, -np.inf))
        for prefix, (after_blank, after_label) in beams.items():
            either = np.logaddexp(after_blank, after_label)
            grown[prefix][0] = np.logaddexp(grown[prefix][0], either + frame[blank])
            for label in set(range(len(frame))) - {blank}:
                repeats = prefix[-1:] == (label,)
                ways = [((*prefix, label), after_blank if repeats else either)]
                for path, before in ways + [(prefix, after_label)] * repeats:
                    grown[path][1] = np.logaddexp(grown[path][1], before + frame[label])
        ranked = sorted(grown.items(), key=lambda item: (-np.logaddexp(*item[1]), item[0]))
        beams = dict(ranked[:width])
    return [(prefix, float(np.logaddexp(*both))) for prefix, both in beams.items()]


def ctc_decode(
    inputs: Operand,
    sequence_lengths: Operand,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> tuple[Tensor, Tensor]:
    logits, lengths = _at_least_float32(inputs), cast(sequence_lengths, "int32")
    batch, steps, classes = logits.shape
    blank = (-1 if mask_index is None else mask_index) % classes
    if strategy == "greedy":
        return _greedy(logits, lengths, merge_repeated, blank)
    if strategy != "beam_search":
        raise Error(f"Invalid strategy {strategy}. Use 'greedy' or 'beam_search'.")
    paths, scores = np.full((top_paths, batch, steps), -1), np.full((batch, top_paths), -np.inf)
    for i, logs in enumerate(numbers_for("ctc_decode's beam search", log_softmax(logits))):
        beams = _beam_search(logs[: int(lengths[i])], beam_width, blank)
        for rank, (path, score) in enumerate(beams[:top_paths]):
            paths[rank, i, : len(path)], scores[i, rank] = path, score
    return cast(paths, "int32"), cast(scores, logits.dtype)
