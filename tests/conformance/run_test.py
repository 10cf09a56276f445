"""Tests the conformance runner with a fake kerf, which does what each case's model file says."""

import contextlib
import io
import json
import os
import tarfile
import tempfile
import unittest
from pathlib import Path

import numpy as np
import pack
import run

FAKE_KERF = r"""#!/bin/bash
behaviour=$(cat "$2")
case $behaviour in
  refuse) echo "no such layer" >&2; exit 1 ;;
  mute) exit 1 ;;
  misuse) echo "no such flag" >&2; exit 2 ;;
  crash) kill -KILL $$ ;;
esac
command=$1 model=$2
while (($#)); do
  case $1 in
    --input) input=$2 ;;
    --output) output=$2 ;;
    --history) echo '{"loss": [0.5]}' >"$2" ;;
  esac
  shift
done
[[ $command == run ]] && result=${input%/*}/$behaviour.npz || result=$model
cp "$result" "$output"
"""


class RunnerTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.kerf = self.folder / "kerf"
        self.kerf.write_text(FAKE_KERF)
        self.kerf.chmod(0o755)
        self.listing = self.folder / "run.txt"

    def add_case(self, name, behaviour):
        case = self.folder / "cases/group" / name
        case.mkdir(parents=True, exist_ok=True)
        (case / "model.keras").write_text(behaviour)
        np.savez(case / "input.npz", x0=[0.0])
        outputs = {"expected": 1.0, "right": 1.00009, "wrong": 1.00011, "nan": np.nan}
        for file, value in outputs.items():
            np.savez(case / f"{file}.npz", y0=[value])
        return case

    def check(self, *flags, mode="run"):
        """Returns the exit status, the output and its last line."""
        argv = [self.folder / "cases", "--kerf", self.kerf, "--lists", self.folder, "--mode", mode]
        with contextlib.redirect_stdout(io.StringIO()) as output:
            status = run.main([*map(str, argv), *flags])
        return status, output.getvalue(), output.getvalue().splitlines()[-1]

    def test_only_a_right_answer_or_a_listed_refusal_is_accepted(self):
        accepted = {("right", False): "1 passed, 0 failed", ("refuse", True): "0 passed, 0 failed"}
        for behaviour in ("right", "wrong", "nan", "refuse", "mute", "misuse", "crash"):
            for listed in (False, True):
                self.add_case("a", behaviour)
                self.listing.write_text("group/a\n" if listed else "")
                status, _, last = self.check()
                want = accepted.get((behaviour, listed))
                self.assertEqual(
                    (behaviour, listed, status, last),
                    (behaviour, listed, 0 if want else 1, want or "0 passed, 1 failed"),
                )

    def test_a_listed_refusal_counts_as_skipped(self):
        self.add_case("a", "refuse")
        self.listing.write_text("group/a\n")
        self.assertRegex(self.check()[1], r"SKIP run group/a: .*no such layer\n1 skipped\n")

    def test_a_listed_case_that_passes_must_be_removed(self):
        self.add_case("a", "right")
        self.listing.write_text("group/a\n")
        self.assertIn("FAIL run group/a: now passes: remove it from", self.check()[1])
        self.assertEqual(self.listing.read_text(), "group/a\n")

    def test_pruning_removes_passes_alone_and_never_adds(self):
        for name, behaviour in {"a": "right", "b": "refuse", "c": "wrong", "d": "refuse"}.items():
            self.add_case(name, behaviour)
        self.listing.write_text("group/a\ngroup/b\ngroup/c\nother/a\n")
        status, _, last = self.check("--prune")
        self.assertEqual((status, last), (1, "1 passed, 2 failed"))
        self.assertEqual(self.listing.read_text(), "group/b\ngroup/c\nother/a\n")

    def test_each_mode_has_its_own_list(self):
        self.add_case("a", "right")
        self.listing.write_text("group/a\n")
        self.assertEqual(self.check(mode="roundtrip")[2], "1 passed, 0 failed")

    def test_training_compares_the_history(self):
        case = self.add_case("a", "right")
        np.savez(case / "train.npz", x0=[0.0])
        np.savez(case / "trained.npz", y0=[1.0])
        for loss, status in ((0.5, 0), (0.6, 1)):
            spec = {"epochs": 1, "batch_size": 1, "loss": [loss]}
            (case / "case.json").write_text(json.dumps(spec))
            self.assertEqual(self.check(mode="train")[0], status)

    def test_selecting_no_case_fails(self):
        self.add_case("a", "right")
        self.assertEqual(self.check("--only", "a")[0], 0)
        self.assertEqual(self.check("--only", "b")[0], 1)

    def test_an_archive_depends_on_contents_alone(self):
        case = self.add_case("a", "right")
        first, second = self.folder / "first.tar.xz", self.folder / "second.tar.xz"
        pack.pack(case.parent, first)
        os.utime(case / "model.keras", (1, 1))
        (case / "model.keras").chmod(0o600)
        pack.pack(case.parent, second)
        self.assertEqual(first.read_bytes(), second.read_bytes())

    def test_the_lists_name_only_cases_that_exist(self):
        files = set()
        for archive in pack.ARCHIVES.glob("*.tar.xz"):
            with tarfile.open(archive) as tar:
                files.update(tar.getnames())
        self.assertIn("train/adam/train.npz", files)
        for listing in (run.HERE / "unsupported").glob("*.txt"):
            marker = "train.npz" if listing.stem == "train" else "input.npz"
            ours = [name for name in listing.read_text().split() if not name.startswith("wild/")]
            self.assertEqual([name for name in ours if f"{name}/{marker}" not in files], [])
