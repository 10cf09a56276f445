"""Tests the benchmark's rules and tables, on made-up times."""

import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from workspace import ROOT

sys.path.append(str(ROOT / "bench"))

import report
from results import Results, Row
from rounds import Race, Setting, net_ms, thread_counts
from workloads import Case

KERF_1, KERF_2 = Setting("kerf", "", 1), Setting("kerf", "", 2)
ONEDNN = Setting("onednn", "", 2)
LITERT_1, LITERT_2 = Setting("litert", "tflite", 1), Setting("litert", "tflite", 2)
FROM_ONNX, FROM_TFLITE = Setting("openvino", "onnx", 2), Setting("openvino", "tflite", 2)


def race(times):
    """From each setting's times. A shorter list sits out the last rounds."""
    count = max(map(len, times.values()))
    return Race([{one: ms[i] for one, ms in times.items() if i < len(ms)} for i in range(count)])


def row(name, ours, theirs, settled=True, batch=1):
    return Row(Case(name, batch), race({KERF_2: [ours], LITERT_1: [theirs]}), settled, 1e6)


class SettingsTest(unittest.TestCase):
    def test_thread_counts_are_the_cores_and_the_powers_of_two_below(self):
        for cores, counts in (1, [1]), (2, [2, 1]), (6, [6, 4, 2, 1]), (8, [8, 4, 2, 1]):
            self.assertEqual(thread_counts(cores), counts)

    def test_both_sides_count_at_their_best_thread_count(self):
        result = race({KERF_1: [3], KERF_2: [2], LITERT_1: [4], LITERT_2: [14], FROM_ONNX: [5]})
        self.assertEqual((result.best("kerf"), result.best_peer()), (KERF_2, LITERT_1))
        self.assertEqual(result.speedup(), 2)

    def test_a_peer_counts_in_its_best_mode(self):
        self.assertEqual(race({KERF_2: [2], FROM_ONNX: [5], FROM_TFLITE: [1]}).speedup(), 0.5)

    def test_another_backend_is_neither_kerf_nor_a_peer(self):
        self.assertEqual(race({KERF_2: [2], ONEDNN: [1], LITERT_1: [6]}).speedup(), 3)

    def test_one_lucky_turn_does_not_make_a_setting_the_best(self):
        result = race({KERF_1: [1, 9, 9], KERF_2: [4, 4, 4], LITERT_1: [8, 8, 8]})
        self.assertEqual(result.best("kerf"), KERF_2)

    def test_fewer_threads_are_tried_unless_that_mode_takes_over_a_second(self):
        result = race({LITERT_2: [999], FROM_ONNX: [1001], FROM_TFLITE: [5]})
        tried = [result.is_worth_trying(one._replace(threads=1)) for one in result.settings()]
        self.assertEqual(tried, [True, False, True])

    def test_overhead_is_taken_off_but_never_the_whole_time(self):
        self.assertEqual((net_ms(10, 4), net_ms(10, 12)), (6, 1))


class RoundsTest(unittest.TestCase):
    def test_only_a_long_and_hopeless_setting_misses_the_heats(self):
        result = race({KERF_2: [90], LITERT_2: [100], LITERT_1: [900], FROM_ONNX: [3000]})
        self.assertEqual(result.contenders(), [KERF_2, LITERT_2, LITERT_1])

    def test_after_the_heats_each_side_keeps_its_close_settings(self):
        times = {KERF_2: 1, KERF_1: 2, LITERT_2: 10, FROM_ONNX: 11, LITERT_1: 12}
        result = race({setting: [ms] * 3 for setting, ms in times.items()})
        self.assertEqual(result.contenders(), [KERF_2, LITERT_2, FROM_ONNX])

    def test_a_setting_returns_when_the_machine_slows_down(self):
        slowing = [10] * 3 + [20] * 4
        result = race({KERF_2: slowing, LITERT_2: slowing, LITERT_1: [15] * 3})
        self.assertIn(LITERT_1, result.contenders())
        self.assertFalse(result.is_settled(5))

    def test_a_steady_race_settles_after_the_fewest_rounds(self):
        for rounds, settled in (4, False), (5, True):
            result = race({KERF_2: [1] * rounds, LITERT_2: [2] * rounds})
            self.assertEqual(result.is_settled(5), settled)

    def test_it_goes_on_until_the_medians_and_the_ratios_have_agreed_three_times(self):
        # The machine halves its speed between the two turns of the third round.
        ours, theirs = [1, 1, 1, 2, 2], [2, 2, 4, 4, 4]
        drifted = race({KERF_2: ours, LITERT_2: theirs})
        self.assertEqual((drifted.speedup(), drifted.ratios()), (4, [2, 2, 4, 2, 2]))
        for more, settled in (0, False), (2, False), (3, False), (4, True):
            result = race({KERF_2: ours + [2] * more, LITERT_2: theirs + [4] * more})
            self.assertEqual(result.is_settled(5), settled, more)


class ReportTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_a_row_shows_the_times_that_its_speedup_is_the_ratio_of(self):
        times = {KERF_1: [2, 2, 2], KERF_2: [3], ONEDNN: [8], FROM_ONNX: [9], LITERT_2: [7]}
        result = Row(Case("cnn", 1), race(times | {FROM_TFLITE: [4, 5, 6]}), False, 1e8)
        header, _, line = report.table([result], peak=100).splitlines()
        self.assertEqual(
            header, "| Workload | Speed-up | Of peak | Kerf | `onednn` | OpenVINO | LiteRT |"
        )
        self.assertEqual(
            line,
            "| `cnn` | **2.50†** (2.25 to 2.75) | 50% | 2.00 (1) | 8.00 (2) "
            "| **5.00** (2, tflite) | 7.00 (2) |",
        )

    def test_the_summary_names_processors_and_losses_and_keeps_the_sets_apart(self):
        first = Results("A", 1, [row("mlp", 1, 8), row("cnn", 2, 1), row("unet", 1, 3)])
        second = Results("B", 1, [row("mlp", 4, 3, settled=False)])
        self.assertEqual(
            report.summary([first, second]).splitlines()[2:],
            [
                "| A | Inference, batch 1 | 2 | 2.00 | 0.50 to 8.00 | `cnn` 0.50 |",
                "| A | Inference, batch 1, second set | 1 | 3.00 | 3.00 to 3.00 | none |",
                "| B | Inference, batch 1 | 1 | 0.75 | 0.75† to 0.75† | `mlp` 0.75† |",
                "",
                "† did not settle.",
            ],
        )

    def test_the_chart_has_the_tables_figure_and_the_processor(self):
        svg = ElementTree.fromstring(report.chart("Training", "A & B", [row("cnn", 4, 3)]))
        self.assertLessEqual({"A & B, float32", "0.75\u00d7 LiteRT"}, set(svg.itertext()))

    def test_results_come_back_from_their_file_and_a_new_row_replaces_the_old(self):
        uneven = Row(Case("mlp", 1), race({KERF_2: [1, 2], LITERT_1: [3]}), False, 5)
        results = Results("A (x), 2 cores", 9, [row("mlp", 1, 8), row("mlp", 1, 2, batch=32)])
        results.add(uneven)
        results.save(self.folder)
        loaded = Results.load(self.folder / "a-x-2-cores.jsonl")
        self.assertEqual(loaded, Results("A (x), 2 cores", 9, [uneven, row("mlp", 1, 2, batch=32)]))

    def test_the_pages_get_every_processors_summary_and_this_ones_tables(self):
        (self.folder / "docs").mkdir()
        pages = "README.md", "docs/performance.md"
        for page in pages:
            (self.folder / page).write_text((ROOT / page).read_text())
        here, other = Results("Here", 1, [row("mlp", 1, 2)]), Results("Far", 1, [row("cnn", 1, 3)])
        report.write_docs(self.folder, here, [other, here])
        readme, performance = ((self.folder / page).read_text() for page in pages)
        for text in readme, performance:
            self.assertIn("| Far | Inference, batch 1 | 1 | 3.00 |", text)
            self.assertEqual(text.count("| Here |"), 1)
        self.assertIn("| `mlp` | **2.00** (", performance)
        self.assertNotIn("| `cnn` | **", performance)
        self.assertIn("## Method", performance)
        self.assertIn("Here, float32", (self.folder / "docs/inference.svg").read_text())

    def test_the_pages_summaries_are_those_of_the_stored_results(self):
        stored = sorted((ROOT / "bench/results").glob("*.jsonl"))
        summary = report.summary(list(map(Results.load, stored)))
        for page in "README.md", "docs/performance.md":
            self.assertIn(f"-->\n{summary}\n<!-- end", (ROOT / page).read_text())
