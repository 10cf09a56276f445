#!/usr/bin/env bash
# make.sh DIGITS.csv: trains on rows of 64 pixels and a label, and writes a page that reads a digit
# as it is drawn into the current folder.
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}") kerf=${KERF:-kerf}

"$kerf" train "$here/../export/digits.json" --data "$1" --no-header --target 64 \
  --loss sparse_categorical_crossentropy --epochs 40 --learning-rate 0.005 --seed 1 --output digits.keras
"$kerf" compile digits.keras --output digits.wasm
cp "$here/index.html" .
