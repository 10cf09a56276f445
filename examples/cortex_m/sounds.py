"""Whistles three words, so that the example needs no download."""

import math
import random
import wave
from array import array
from pathlib import Path

RATE, LENGTH, WORD_LENGTH = 8000, 4000, 2000
PITCHES = {"up": (500, 2500), "down": (2500, 500), "stop": (1500, 1500)}  # From and to, in Hz.


def say(word: str) -> list[float]:
    sound = [random.gauss(0, 0.02) for _ in range(LENGTH)]
    first, last = (pitch * random.uniform(0.9, 1.1) for pitch in PITCHES[word])
    start, loudness = random.randrange(LENGTH - WORD_LENGTH), random.uniform(0.2, 0.7)
    for i in range(WORD_LENGTH):
        cycles = i / RATE * (first + (last - first) * i / WORD_LENGTH / 2)
        sound[start + i] += loudness * math.sin(2 * math.pi * cycles)
    return sound


def main() -> None:
    random.seed(0)
    for word in PITCHES:
        Path("sounds", word).mkdir(parents=True, exist_ok=True)
        for take in range(60):
            with wave.open(f"sounds/{word}/{take}.wav", "wb") as file:
                file.setparams((1, 2, RATE, 0, "NONE", ""))
                file.writeframes(array("h", [round(32767 * x) for x in say(word)]).tobytes())
    spoken = ["up", "up", "stop", "down", "stop"]
    Path("microphone.f32").write_bytes(b"".join(array("f", say(w)).tobytes() for w in spoken))
    print("The microphone will say:", *spoken)


if __name__ == "__main__":
    main()
