"""What the command line says about itself."""

import os
import pty
import subprocess

from cli_case import KERF, CliCase


class Usage(CliCase):
    def test_the_version_names_the_processor_and_the_libraries(self):
        self.assertRegex(
            self.kerf("--version"), r"^kerf \d.*\nprocessor: .*\nfeatures:.*\n.*LLVM \d"
        )

    def test_a_mistyped_word_gets_the_nearest_or_none(self):
        for words, advice in (
            ("trian", "Did you mean train?"),
            ("train m --epoch=3", "Did you mean --epochs?"),
            ("run m --input x --otput y", "Did you mean --output?"),
            ("run m --input x --output y --frobnicate", "no flag --frobnicate. See"),
        ):
            done = self.attempt(KERF, *words.split())
            self.assertEqual(done.returncode, 2)
            self.assertIn(advice, done.stderr)

    def test_there_is_colour_only_on_a_terminal_that_wants_it(self):
        self.assertNotIn("\33", self.attempt(KERF).stderr)
        for variables, is_coloured in ({}, True), ({"NO_COLOR": "1"}, False):
            ours, theirs = pty.openpty()
            subprocess.run([KERF], stderr=theirs, env=variables, check=False)
            self.assertEqual(b"\33" in os.read(ours, 999), is_coloured)
            os.close(ours)
            os.close(theirs)
