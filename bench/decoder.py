"""`decoder.py FOLDER` holds examples/chat to PyTorch's answers, and times it beside llama.cpp.

The folder has HuggingFaceTB/SmolLM2-135M-Instruct. Build //examples/chat first. It needs `torch`,
`transformers`, and what llama_peer.py does.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

HERE = Path(__file__).resolve().parent
CHAT = HERE.parent / "bazel-bin/examples/chat/chat"
QUESTIONS = (
    "Explain why the sky is blue.",
    "Write a short story about a robot who learns to paint.",
)
GREEDY_TOKENS, TIMED_TOKENS, ROUNDS = 64, 128, 3


def chat(folder: str, lines: list[list[int]], *flags: object) -> subprocess.CompletedProcess[str]:
    """With no stop token."""
    command = list(map(str, (CHAT, folder, "--stop", -1, *flags)))
    text = "".join(" ".join(map(str, line)) + "\n" for line in lines)
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True)


def matches_pytorch(folder: str, scratch: Path) -> bool:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).float()
    matches = True
    for question in QUESTIONS:
        turn = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
        prompt, logits = tokenizer.encode(turn), []
        reply: list[int] = []
        for _ in range(GREEDY_TOKENS):
            with torch.no_grad():
                logits.append(model(torch.tensor([prompt + reply])).logits[0, -1].numpy())
            reply.append(int(logits[-1].argmax()))
        for streams in 1, 0:
            flags = "--tokens", GREEDY_TOKENS, "--stream", streams, "--logits", scratch / "y.npy"
            is_same = chat(folder, [prompt], *flags).stdout.split() == list(map(str, reply))
            error = abs(np.load(scratch / "y.npy") - logits[0]).max() / abs(logits[0]).max()
            print(f"--stream {streams}: the same tokens: {is_same}; logits off by {error:.1e}")
            matches &= is_same and error < 1e-3
    return matches


def kerf_speeds(folder: str, bits: int) -> dict[str, float]:
    """As llama_peer.py measures them. The first turns compile."""
    speeds = {}
    for name, prompt, tokens in ("prompt", TIMED_TOKENS, 1), ("generation", 1, TIMED_TOKENS + 1):
        turns = [[1] * prompt, []] * 4
        log = chat(folder, turns, "--tokens", tokens, "--bits", bits, "--context", 512).stderr
        seconds = re.findall(rf"{name}: {TIMED_TOKENS} tokens in (\S+)", log)[1:]
        speeds[name] = TIMED_TOKENS / statistics.median(map(float, seconds))
    return speeds


def speeds_of(*command: object) -> dict[str, float]:
    output = subprocess.check_output(list(map(str, command)), stderr=subprocess.DEVNULL)
    return dict(json.loads(output.splitlines()[-1]))


def main(folder: str) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        matches = matches_pytorch(folder, Path(scratch))
        for kind, bits in ("F32", 32), ("Q8_0", 8), ("Q4_0", 4):
            runs: dict[str, list[dict[str, float]]] = {"llama.cpp": [], "C++": []}
            for _ in range(ROUNDS):
                runs["llama.cpp"].append(
                    speeds_of(sys.executable, HERE / "llama_peer.py", scratch, kind)
                )
                runs["C++"].append(kerf_speeds(folder, bits))
            runs["KerasHub"] = [speeds_of(HERE.parent / "dev", "bench-generate", folder, bits)]
            for name, rounds in runs.items():
                medians = {
                    work: statistics.median(run[work] for run in rounds) for work in rounds[0]
                }
                print(
                    kind,
                    name,
                    *(f"{work} {speed:.1f} tokens/s" for work, speed in medians.items()),
                    sep=", ",
                )
    return 0 if matches else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
