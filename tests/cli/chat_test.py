"""examples/chat on a small decoder with random weights, against its formula in NumPy."""

import ctypes
import json
import re
import struct
from pathlib import Path

import numpy as np
from cli_case import CliCase, needs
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
EXPORTS = """#include "examples/chat/decoder.h"
int main() {
  const chat::Decoder decoder(".", 64);
  const auto read = kerf::Jit([&](kerf::Tensor tokens) { return decoder.Read(tokens); });
  const kerf::Program program = read.ToProgram({{"tokens", {kerf::UpTo(8)}, kerf::DType::kInt32}});
  kerf::Export(program, "libdecoder.so", {.cpus = {"native"}});
}"""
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

    @needs("g++")
    def test_each_state_of_a_library_is_a_conversation(self):
        Path("main.cc").write_text(EXPORTS)
        dist = ROOT / "bazel-bin/dist"
        linked = f"-I{dist}/include", f"-L{dist}/lib", f"-Wl,-rpath,{dist}/lib", "-lkerf"
        self.call("g++", "-std=c++20", f"-I{ROOT}", "main.cc", *linked)
        self.call("./a.out")
        library = ctypes.CDLL(Path("libdecoder.so").absolute())
        sizes = dict(re.findall(r"DECODER_(\w+)_BYTES (\d+)", Path("decoder.h").read_text()))
        workspace, *states = (
            ctypes.create_string_buffer(int(sizes[part]))
            for part in ("WORKSPACE", "STATE", "STATE")
        )
        self.assertEqual(library.decoder_init(workspace, ctypes.c_size_t(len(workspace)), None), 0)
        for state in states:
            library.decoder_reset(workspace, state)
        so_far, logits = [[], []], np.empty(WORDS, "float32")
        for which, turn in (0, [3, 1, 4]), (1, [7] * 8), (0, [1]), (1, [2, 9]), (0, [5]):
            tokens, batch, length = np.int32(turn), ctypes.c_int64(1), ctypes.c_int64(len(turn))
            arrays = (ctypes.byref(ctypes.c_void_p(x.ctypes.data)) for x in (tokens, logits))
            status = library.decoder_run_sized(
                workspace, states[which], batch, ctypes.byref(length), *arrays, None
            )
            so_far[which] += turn
            self.assertEqual(status, 0)
            np.testing.assert_allclose(logits, logits_after(so_far[which]), atol=1e-5)

    def test_bad_input_is_refused(self):
        for text, cause in ("3 x", "token ids"), ("3 50", "50"), ("1 " * 60, "--context"):
            done = self.attempt(CHAT, ".", "--context", 64, "--tokens", 12, stdin=text)
            self.assertEqual(done.returncode, 1)
            self.assertIn(cause, done.stderr)
