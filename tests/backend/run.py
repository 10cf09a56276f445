"""Runs this folder's tests, or those of the files named. Each file has a process of its own."""

import sys
from pathlib import Path

import tally
from workspace import ROOT

if __name__ == "__main__":
    files = sys.argv[1:] or sorted(Path(__file__).parent.glob("*_test.py"))
    runner = sys.executable, "-s", ROOT / "tools/run_module.py"
    sys.exit(tally.of_commands([*runner, file] for file in files).report())
