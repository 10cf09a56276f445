"""Tests how ./dev installs environments, counts tests and decides what clang-tidy may skip."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from clang_tidy import fingerprint, translation_units
from run_tests import Tally, count_events
from workspace import ROOT


class FolderTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path


FAKE_MICROMAMBA = """#!/bin/bash
while [[ $1 != --prefix ]]; do shift; done
echo "$2" >>"$KERF_CACHE/installs"
mkdir "$2" && sleep 0.2 && exit "$STATUS"
"""


class InstallTest(FolderTest):
    def setUp(self):
        super().setUp()
        shutil.copy(ROOT / "dev", self.folder)
        self.write("tools/small.txt", "zlib=1=0\n")
        self.write("bin/micromamba", FAKE_MICROMAMBA).chmod(0o755)

    def start(self, status=0):
        environment = {
            "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}",
            "KERF_CACHE": str(self.folder / "cache"),
            "STATUS": str(status),
        }
        command, quiet = [self.folder / "dev", "environment", "small"], subprocess.DEVNULL
        return subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet)

    def installs(self):
        return len((self.folder / "cache/installs").read_text().splitlines())

    def test_a_failed_install_is_redone_from_nothing(self):
        self.assertNotEqual(self.start(status=1).wait(), 0)
        self.assertEqual([self.start().wait(), self.start().wait()], [0, 0])
        self.assertEqual(self.installs(), 2)

    def test_concurrent_runs_install_once(self):
        runs = [self.start() for _ in range(3)]
        self.assertEqual([run.wait() for run in runs], [0, 0, 0])
        self.assertEqual(self.installs(), 1)


class CountTest(FolderTest):
    def result(self, status, report):
        output = {"name": "test.xml", "uri": self.write("a b/test.xml", report).as_uri()}
        return {"testResult": {"status": status, "testActionOutput": [output]}}

    def test_counts_the_cases_that_ran(self):
        report = """<testsuites><testsuite>
            <testcase/> <testcase/> <testcase><failure/><failure/></testcase>
            <testcase><skipped/></testcase> <testcase status="notrun"/>
        </testsuite></testsuites>"""
        self.assertEqual(count_events([self.result("FAILED", report)]), Tally(2, 1))

    def test_a_binary_that_fails_after_its_cases_pass_is_a_failure(self):
        report = "<testsuites><testcase/></testsuites>"
        self.assertEqual(count_events([self.result("FAILED", report)]), Tally(1, 1))

    def test_a_truncated_report_is_a_failure(self):
        self.assertEqual(count_events([self.result("PASSED", "<testsui")]), Tally(0, 1))

    def test_a_target_that_does_not_build_is_a_failure(self):
        events = [{"completed": {"success": True}}, {"completed": {"failureDetail": {}}}]
        self.assertEqual(count_events(events), Tally(0, 1))


class ClangTidyTest(FolderTest):
    def test_the_fingerprint_follows_includes_and_settings_but_not_other_files(self):
        source = self.write("ir/a.cc", '#include "ir/a.h"\n#include "fmt/format.h"\n')
        self.write("ir/a.h", '#include "kerf/ir/b.h"\n')
        self.write("ir/b.h", '#include "kerf/kerf.h"\n')
        self.write("kerf.h", '#include "kerf/ir/b.h"\n')
        edits = {"ir/c.h": False, "kerf.h": True, ".clang-tidy": True}
        edits |= {"tools/toolchain.txt": True, "tools/tidy.txt": True}
        for name, matters in edits.items():
            before = fingerprint(source, self.folder)
            self.write(name, "edited")
            self.assertEqual(fingerprint(source, self.folder) != before, matters, name)

    def test_every_header_is_checked_through_some_unit(self):
        a_cc, b_cc, a_h, b_h, lone_h = map(Path, ("a.cc", "b.cc", "a.h", "b.h", "lone.h"))
        includes = {a_cc: {a_h, b_h}, b_cc: {b_h}}
        self.assertEqual(translation_units([b_h], includes), [b_cc])
        self.assertEqual(translation_units([a_cc, b_h, lone_h], includes), [a_cc, lone_h])
