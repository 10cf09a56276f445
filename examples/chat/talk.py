"""`talk.py FOLDER [FLAGS...]` chats with SmolLM2-Instruct. It needs the package `tokenizers`.

The model runs in chat.cc, which takes the flags. This turns words into its token ids, and back.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

CHAT = Path(__file__).resolve().parents[2] / "bazel-bin/examples/chat/chat"


def reply_from(pipe: IO[str]) -> Iterator[int]:
    """The ids of one line, each as soon as it has come."""
    digits = ""
    while (character := pipe.read(1)) not in ("\n", ""):
        digits += character
        if character == " ":
            yield int(digits)
            digits = ""


def main(folder: str, *flags: str) -> int:
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    pipe = subprocess.PIPE
    with subprocess.Popen([CHAT, folder, *flags], stdin=pipe, stdout=pipe, text=True) as chat:
        assert chat.stdin and chat.stdout
        before = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>"
        for line in sys.stdin:
            turn = f"{before}\n<|im_start|>user\n{line.strip()}<|im_end|>\n<|im_start|>assistant\n"
            print(*tokenizer.encode(turn).ids, file=chat.stdin, flush=True)
            words = DecodeStream(skip_special_tokens=True)
            for token in reply_from(chat.stdout):
                print(words.step(tokenizer, token) or "", end="", flush=True)
            print()
            if chat.poll() is not None:
                break
            before = ""
    return chat.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
