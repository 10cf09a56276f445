"""Tests how ./dev installs environments, counts tests and decides what clang-tidy may skip."""

import contextlib
import io
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from clang_tidy import batches, fingerprint, translation_units
from run_tests import count_events
from tally import Tally, of_command, of_suite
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

    def test_counts_the_cases_that_ran_and_names_the_others(self):
        report = """<testsuites><testsuite>
            <testcase/> <testcase/> <testcase><failure/><failure/></testcase>
            <testcase classname="A" name="b"><skipped message="No ACLs."/></testcase>
            <testcase classname="A" name="c" status="notrun"/>
        </testsuite></testsuites>"""
        want = Tally(2, 1, ("A.b: No ACLs.", "A.c: disabled"))
        self.assertEqual(count_events([self.result("FAILED", report)]), want)

    def test_a_binary_that_fails_after_its_cases_pass_is_a_failure(self):
        report = "<testsuites><testcase/></testsuites>"
        self.assertEqual(count_events([self.result("FAILED", report)]), Tally(1, 1))

    def test_a_truncated_report_is_a_failure(self):
        self.assertEqual(count_events([self.result("PASSED", "<testsui")]), Tally(0, 1))

    def test_a_target_that_does_not_build_is_a_failure(self):
        events = [{"completed": {"success": True}}, {"completed": {"failureDetail": {}}}]
        self.assertEqual(count_events(events), Tally(0, 1))

    def test_python_tests_are_passed_failed_or_skipped(self):
        def skips():
            raise unittest.SkipTest("needs dot")

        suite = unittest.TestSuite(map(unittest.FunctionTestCase, [int, skips, lambda: 1 / 0]))
        self.assertEqual(of_suite(suite), Tally(1, 1, ("skips: needs dot",)))

    def test_a_report_reads_back(self):
        with contextlib.redirect_stdout(io.StringIO()) as report:
            self.assertEqual(Tally(3, 2, ("a: two\nlines", "b: why")).report(), 1)
        read = of_command(["cat", self.write("report", report.getvalue())])
        self.assertEqual(read, Tally(3, 2, ("a: two lines", "b: why")))

    def test_a_command_that_crashes_or_reports_nothing_is_a_failure(self):
        self.assertEqual(of_command(["sh", "-c", "echo 2 passed, 0 failed; exit 3"]), Tally(2, 1))
        self.assertEqual(of_command(["true"]), Tally(0, 1))


FAKE_DEV = """#!/bin/bash
case $1 in
  test) echo "== conformance took 1.5 min
SKIP a: why
1 skipped
5 passed, 0 failed" ;;
  lint) echo "2 passed, 0 failed" ;;
esac
[[ $* != "$BROKEN" ]]
"""


class CiTest(FolderTest):
    def run_ci(self, broken="nothing"):
        script = self.write(".ci/run", (ROOT / ".ci/run").read_text())
        self.write("dev", FAKE_DEV).chmod(0o755)
        # The script sees every program as installed, and so leaves the machine alone.
        environment = {"PATH": os.environ["PATH"], "BROKEN": broken}
        environment |= {f"BASH_FUNC_{name}%%": "() { echo; }" for name in ("command", "python3")}
        done = subprocess.run(["bash", script], env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout.splitlines()

    def test_ends_with_the_minutes_the_skipped_tests_and_the_totals(self):
        status, lines = self.run_ci()
        self.assertEqual(
            (status, lines[-3:]), (0, ["SKIP a: why", "1 skipped", "7 passed, 0 failed"])
        )
        self.assertRegex("\n".join(lines[-7:-3]), r"conformance took 1.5 min\n== lint took 0.0 min")

    def test_any_step_that_fails_counts_though_it_ran_in_the_background(self):
        for broken in "environment keras", "build --keep_going //...", "test":
            status, lines = self.run_ci(broken)
            self.assertEqual((status, lines[-1]), (1, "7 passed, 1 failed"), broken)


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

    def test_sources_share_a_batch_though_each_registers_its_layers(self):
        sources = [ROOT / f"layers/{name}.cc" for name in ("dropout", "merging", "pooling")]
        self.assertEqual(batches(sources), [sources])

    def test_every_header_is_checked_through_some_unit(self):
        a_cc, b_cc, a_h, b_h, lone_h = map(Path, ("a.cc", "b.cc", "a.h", "b.h", "lone.h"))
        includes = {a_cc: {a_h, b_h}, b_cc: {b_h}}
        self.assertEqual(translation_units([b_h], includes), [b_cc])
        self.assertEqual(translation_units([a_cc, b_h, lone_h], includes), [a_cc, lone_h])
