"""minilm.py: Xenova/all-MiniLM-L6-v2 as a library that C calls, and fine-tuned, against PyTorch.

It downloads the model, and needs gcc, `kerf`, `torch` and `transformers`.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import kerf
import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

RANDOM = np.random.default_rng(0)
RATE, EPSILON, BETA_2 = 1e-4, 1e-7, 0.999
MAIN = """#include <stdio.h>
#include "minilm.h"
static char workspace[MINILM_WORKSPACE_BYTES];
static int64_t ids[256], mask[256], types[256];
static float states[256 * 384];
int main(void) {
  size_t length = fread(ids, sizeof *ids, 256, stdin);
  for (size_t i = 0; i < length; ++i) mask[i] = 1;
  if (minilm_init(workspace, sizeof workspace, NULL) != KERF_OK) return 1;
  if (minilm_predict(workspace, 1, length, ids, mask, types, states) != KERF_OK) return 2;
  return fwrite(states, sizeof *states * 384, length, stdout) != length;
}"""


def library_error(model, twin):
    model.export("libminilm.so", shapes=[(None, "..256")] * 3, cpus=["native"])
    Path("main.c").write_text(MAIN)
    subprocess.run(["gcc", "main.c", "-L.", "-lminilm", "-Wl,-rpath,$ORIGIN"], check=True)
    subprocess.run(["ldd", "libminilm.so"], check=True)
    errors = []
    for length in 1, 37, 256:
        ids = RANDOM.integers(1, 30000, (1, length))
        got = np.frombuffer(subprocess.check_output("./a.out", input=ids.tobytes()), "float32")
        want = twin(torch.from_numpy(ids)).last_hidden_state.detach().numpy().ravel()
        errors.append(abs(got - want).max() / abs(want).max())
    return max(errors)


def training_error(model, twin):
    model.compile({"class_name": "Adam", "config": {"learning_rate": RATE}}, "mse")
    adam, errors = torch.optim.Adam(twin.parameters(), RATE), []
    for step in range(1, 21):
        ids = RANDOM.integers(1, 30000, (4, RANDOM.integers(8, 48)))
        mask = (np.arange(ids.shape[1]) < RANDOM.integers(4, 48, (4, 1))).astype("int64")
        target = np.sin(ids[..., None] % 7 + np.arange(384), dtype="float32")
        got = model.train_on_batch([ids, mask, 0 * ids], target)
        states = twin(torch.from_numpy(ids), torch.from_numpy(mask)).last_hidden_state
        loss = torch.nn.functional.mse_loss(states, torch.from_numpy(target))
        # Keras adds epsilon before it corrects for the bias, and PyTorch afterwards.
        adam.param_groups[0]["eps"] = EPSILON / (1 - BETA_2**step) ** 0.5
        adam.zero_grad()
        loss.backward()
        adam.step()
        print(f"step {step}: {got:.6f}, and in PyTorch {loss.item():.6f}")
        errors.append(abs(got / loss.item() - 1))
    return max(errors)


if __name__ == "__main__":
    ours = kerf.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    theirs = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for check in library_error, training_error:
            print(f"{check.__name__}: {(error := check(ours, theirs)):.1e}")
            assert error < 1e-4
