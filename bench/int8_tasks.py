"""int8_tasks.py FOLDER TEXT: a text classifier for int8_accuracy.py, and a decoder's perplexities.

TEXT is a file of English prose. The classifier's labels are its own answers in float32. The decoder
is the one that onnx_models.py has put in FOLDER/decoder. It needs that script's packages, and
`kerf`.
"""

import re
import sys
from pathlib import Path

import kerf
import numpy as np
import transformers
from onnx_models import Wrapped, export

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CALIBRATED, TESTED, TOKENS = 256, 2000, 32
WINDOW, WINDOWS = 256, 16


def write_classifier(home: Path, text: str) -> None:
    home.mkdir(exist_ok=True)
    sentences = sorted({s for s in re.split(r"(?<=[.!?]) ", " ".join(text.split())) if len(s) > 30})
    chosen = np.random.default_rng(0).permutation(sentences)[: CALIBRATED + TESTED].tolist()
    tokenizer = transformers.AutoTokenizer.from_pretrained(CLASSIFIER)
    encoded = tokenizer(chosen, padding="max_length", truncation=True, max_length=TOKENS)
    x = {name: np.array(encoded[name]) for name in ("input_ids", "attention_mask")}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(CLASSIFIER)
    logits = Wrapped(model, lambda m, ids, mask: m(ids, mask).logits)
    axes = {name: {0: "batch", 1: "length"} for name in x}
    export(home / "model.onnx", logits, {name: array[:2] for name, array in x.items()}, axes)
    arrays = [*x.values(), kerf.load(home / "model.onnx").predict(x).argmax(-1)]
    np.savez(home / "calibration.npz", *(array[:CALIBRATED] for array in arrays))
    np.savez(home / "test.npz", *(array[CALIBRATED:] for array in arrays))


def print_perplexities(home: Path, text: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    windows = np.reshape(tokenizer(text[:100_000]).input_ids[: WINDOWS * WINDOW], (WINDOWS, 1, -1))
    empty = [past[:, :, :0] for past in list(np.load(home / "0.npz").values())[3:]]
    places = np.arange(WINDOW)[None]
    source = kerf.load(home / "model.onnx")
    for kind in "int8", "int4":
        kerf.quantize(source, home / f"{kind}.onnx", weights_only=kind)
    models = {"float32": source, "bf16": kerf.load(home / "model.onnx", precision="bf16")}
    models |= {kind: kerf.load(home / f"{kind}.onnx") for kind in ("int8", "int4")}
    for kind, model in models.items():
        losses = []
        for ids in windows:
            logits = model.predict([ids, np.ones_like(ids), places, *empty])[0][0, :-1]
            logits -= logits.max(-1, keepdims=True)
            losses.append(np.log(np.exp(logits).sum(-1)) - logits[places[0, :-1], ids[0, 1:]])
        print(f"{kind}: perplexity {np.exp(np.mean(losses)):.2f}", flush=True)


if __name__ == "__main__":
    folder, prose = Path(sys.argv[1]), Path(sys.argv[2]).read_text()
    write_classifier(folder / "sentiment", prose)
    print_perplexities(folder / "decoder", prose)
