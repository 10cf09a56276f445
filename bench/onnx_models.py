"""Published models as ONNX files, each with inputs of several sizes.

Three are downloaded as their makers wrote them. PyTorch exports the others, which needs `torch`,
`transformers` and `onnx`. Run it with a folder to fill, for onnx_peers.py.
"""

import argparse
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

import onnx

Call = dict[str, np.ndarray]
RANDOM = np.random.default_rng(0)
LENGTHS = (12, 57, 23, 128, 90, 35)


def tokens(length: int, vocabulary: int) -> np.ndarray:
    return RANDOM.integers(1, vocabulary, (1, length))


def floats(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


class Wrapped(torch.nn.Module):
    def __init__(self, model: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model.float().eval(), call

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.model, *inputs)


def export(path: Path, module: Wrapped, example: Call, free: dict[str, dict[int, str]]) -> None:
    inputs = tuple(map(torch.from_numpy, example.values()))
    options = {"input_names": list(example), "dynamic_axes": free, "opset_version": 17}
    torch.onnx.export(module.eval(), inputs, path, dynamo=False, **options)


def minilm(path: Path) -> list[Call]:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    return [
        {"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)}
        for x in (tokens(length, 30000) for length in LENGTHS)
    ]


def piper(path: Path) -> list[Call]:
    """The first and the last scale are those of its noise."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", voice), path)
    scales = np.array([0, 1, 0], np.float32)
    return [
        {"input": tokens(length, 60), "input_lengths": np.array([length]), "scales": scales}
        for length in LENGTHS
    ]


def kokoro(path: Path) -> list[Call]:
    """One unit in the last place of an input changes any runtime's sound by over half.

    It takes sines of 10,000 radians, and the phases of Fourier bins that hold only rounding errors.
    Answers are compared on a copy whose sine is 300 times as slow, with zeros for those phases.
    """
    shutil.copyfile(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), path)
    model = onnx.load(path)
    nodes = {
        node.name.removeprefix("/decoder/decoder/generator/"): node for node in model.graph.node
    }
    speed, phase, magnitude = nodes["m_source/l_sin_gen/Mul_4"], nodes["Where_1"], nodes["Sqrt"]
    speed.op_type, phase.op_type = "Identity", "Sub"
    del speed.input[1]
    phase.input[:] = [magnitude.output[0]] * 2
    onnx.save(model, path.with_name("steady.onnx"))
    voice: Call = {"style": floats(1, 256) / 10, "speed": np.ones(1, np.float32)}
    return [{"input_ids": np.pad(tokens(n, 150), ((0, 0), (1, 1))), **voice} for n in (10, 28, 17)]


def classifier(path: Path, name: str) -> list[Call]:
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    call = {"pixel_values": floats(1, 3, 224, 224)}
    export(path, Wrapped(model, lambda m, x: m(x).logits), call, {"pixel_values": {0: "batch"}})
    return [call]


def decoder(path: Path) -> list[Call]:
    """Two prompts, and steps after caches of several lengths."""
    model = transformers.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    config = model.config

    def step(model: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2])))
        logits = model(ids, mask, positions, cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    def call(new: int, old: int) -> Call:
        shape = 1, config.num_key_value_heads, old, config.head_dim
        return {
            "input_ids": tokens(new, 40000),
            "attention_mask": np.ones((1, old + new), np.int64),
            "position_ids": np.arange(old, old + new)[None],
        } | {f"past_{i}": floats(*shape) for i in range(2 * config.num_hidden_layers)}

    example = call(3, 5)
    free = {name: {2: "past"} for name in example}
    free |= {"input_ids": {1: "new"}, "position_ids": {1: "new"}, "attention_mask": {1: "all"}}
    export(path, Wrapped(model, step), example, free)
    return [call(20, 4), call(35, 9), *(call(1, length) for length in LENGTHS)]


def whisper(path: Path) -> list[Call]:
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    sound = floats(1, 80, 3000) / 2
    calls = [{"input_features": sound, "decoder_input_ids": tokens(n, 50000)} for n in (4, 30, 17)]

    def score(model: Any, x: Any, ids: Any) -> Any:
        return model(x, None, ids, torch.ones_like(ids), use_cache=False).logits

    export(path, Wrapped(model, score), calls[0], {"decoder_input_ids": {1: "length"}})
    return calls


MODELS: dict[str, Callable[[Path], list[Call]]] = {
    "minilm": minilm,
    "piper": piper,
    "kokoro": kokoro,
    "resnet50": lambda path: classifier(path, "microsoft/resnet-50"),
    "vit": lambda path: classifier(path, "google/vit-base-patch16-224"),
    "decoder": decoder,
    "whisper": whisper,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(MODELS)}")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.names or MODELS:
        (home := args.folder / name).mkdir(parents=True, exist_ok=True)
        for number, arrays in enumerate(MODELS[name](home / "model.onnx")):
            np.savez(home / f"{number}.npz", allow_pickle=False, **arrays)
