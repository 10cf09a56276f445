"""examples/chat on a small decoder with random weights, against its formula in NumPy."""

import json
import struct
from pathlib import Path

import numpy as np
from cli_case import CliCase
from workspace import ROOT

CHAT = ROOT / "bazel-bin/examples/chat/chat"
WIDTH, HEADS, KEY_HEADS, DEPTH, HIDDEN, WORDS = 32, 4, 2, 8, 48, 50
CONFIG = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "num_hidden_layers": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
    "eos_token_id": -1,
}
BLOCK = {
    "input_layernorm": (WIDTH,),
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (KEY_HEADS * DEPTH, WIDTH),
    "self_attn.v_proj": (KEY_HEADS * DEPTH, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "post_attention_layernorm": (WIDTH,),
    "mlp.gate_proj": (HIDDEN, WIDTH),
    "mlp.up_proj": (HIDDEN, WIDTH),
    "mlp.down_proj": (WIDTH, HIDDEN),
}
SHAPES = {f"model.layers.{i}.{name}": shape for i in (0, 1) for name, shape in BLOCK.items()}
SHAPES |= {"model.embed_tokens": (WORDS, WIDTH), "model.norm": (WIDTH,), "lm_head": (WORDS, WIDTH)}
RANDOM = np.random.default_rng(0)
# bfloat16 holds them exactly.
WEIGHTS = {name: RANDOM.integers(-64, 64, shape) / 128 for name, shape in SHAPES.items()}


def write_model():
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, weight in WEIGHTS.items():
        bits = (weight.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
        ends = [len(data), len(data) + len(bits)]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": weight.shape, "data_offsets": ends}
        data += bits
    text = json.dumps(header).encode()
    Path("model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    Path("config.json").write_text(json.dumps(CONFIG))


def normalized(x, gain):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5) * gain


def turned(x):
    angles = np.arange(len(x))[:, None, None] / 100 ** (np.arange(0, DEPTH, 2) / DEPTH)
    pairs = (x[..., : DEPTH // 2] + 1j * x[..., DEPTH // 2 :]) * np.exp(1j * angles)
    return np.concatenate([pairs.real, pairs.imag], -1)


def logits_after(tokens):
    x = WEIGHTS["model.embed_tokens"][tokens]
    for i in 0, 1:
        first, wq, wk, wv, wo, second, gate, up, down = (
            WEIGHTS[f"model.layers.{i}.{name}"] for name in BLOCK
        )
        q, k, v = ((normalized(x, first) @ w.T).reshape(len(x), -1, DEPTH) for w in (wq, wk, wv))
        scores = np.einsum("qhd,khd->hqk", turned(q), turned(k).repeat(2, 1)) / np.sqrt(DEPTH)
        shares = np.exp(scores) * np.tri(len(x))
        mixed = np.einsum("hqk,khd->qhd", shares / shares.sum(-1, keepdims=True), v.repeat(2, 1))
        x = x + mixed.reshape(len(x), -1) @ wo.T
        g, u = (normalized(x, second) @ w.T for w in (gate, up))
        x = x + (g / (1 + np.exp(-g)) * u) @ down.T
    return normalized(x[-1], WEIGHTS["model.norm"]) @ WEIGHTS["lm_head"].T


def greedy(tokens, count):
    reply = []
    for _ in range(count):
        reply.append(int(logits_after(tokens + reply).argmax()))
    return reply


class ChatTest(CliCase):
    def setUp(self):
        super().setUp()
        write_model()

    def replies(self, text, *flags):
        lines = self.call(CHAT, ".", "--context", 64, "--tokens", 12, *flags, stdin=text)
        return [list(map(int, line.split())) for line in lines.splitlines()]

    def test_a_conversation_goes_on_from_its_cache_until_an_empty_line(self):
        first = greedy([3, 1, 4], 12)
        want = [first, greedy([3, 1, 4, *first, 9, 2], 12), greedy([5], 12)]
        for streams in 1, 0:
            got = self.replies("3 1 4\n9 2\n\n5\n", "--stream", streams, "--logits", "y.npy")
            self.assertEqual(got, want)
            np.testing.assert_allclose(np.load("y.npy"), logits_after([5]), atol=1e-5)
            stopped = self.replies("3 1 4\n", "--stream", streams, "--stop", first[4])
            self.assertEqual(stopped, [first[: first.index(first[4]) + 1]])

    def test_a_loop_samples_among_the_likeliest(self):
        flags = "--stream", 0, "--temperature", 5, "--top-k", 3, "--top-p", 0.99, "--seed", 1
        (reply,) = self.replies("3\n", *flags)
        ranks = [
            (logits_after([3, *reply[:i]]) > logits_after([3, *reply[:i]])[token]).sum()
            for i, token in enumerate(reply)
        ]
        self.assertEqual(set(ranks), {0, 1, 2})

    def test_bad_input_is_refused(self):
        for text, cause in ("3 x", "token ids"), ("3 50", "50"), ("1 " * 60, "--context"):
            done = self.attempt(CHAT, ".", "--context", 64, "--tokens", 12, stdin=text)
            self.assertEqual(done.returncode, 1)
            self.assertIn(cause, done.stderr)
