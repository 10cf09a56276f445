"""run_module.py FILE: runs a file of Python tests, which can import its neighbours and tools/."""

import sys
import unittest
from pathlib import Path

import tally

if __name__ == "__main__":
    file = Path(sys.argv.pop())
    counts = tally.of_suite(unittest.TestLoader().discover(str(file.parent), file.name))
    sys.exit(counts.report())
