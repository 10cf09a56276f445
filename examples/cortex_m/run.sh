#!/usr/bin/env bash
# Trains a keyword spotter, makes it int8 firmware for a Cortex-M4, and runs that under QEMU. It writes
# into the current folder. On Debian: apt install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}") kerf=${KERF:-kerf}

python3 "$here/sounds.py"
"$kerf" train "$here/keywords.json" --data sounds --loss sparse_categorical_crossentropy \
  --epochs 15 --seed 1 --output keywords.keras
"$kerf" quantize keywords.keras --calibrate sounds --output keywords.onnx
"$kerf" compile keywords.onnx --target cortex-m4 --max-ram 32K --output libkeywords.a
arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -Os -I. "$here"/{keywords,startup}.c libkeywords.a -lm \
  -T "$here/board.ld" -nostartfiles --specs=rdimon.specs -Wl,--gc-sections -o keywords.elf
qemu-system-arm -machine mps2-an386 -nic none -display none -semihosting -kernel keywords.elf
