"""Results as tables and charts, for the terminal, the README and docs/performance.md."""

import math
import re
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from statistics import geometric_mean

from contestants import PEERS
from results import Results, Row
from rounds import BACKENDS, KERF
from workloads import SECOND_SET, Case

TITLES = {KERF: "Kerf"} | {name: f"`{name}`" for name in BACKENDS}
TITLES |= {name: kind.title for name, kind in PEERS.items()}
# The tables that the docs show, in order, with their charts.
CHARTS = {
    "Inference, batch 1": "inference.svg",
    "Inference, batch 1, second set": "second-set.svg",
    "Training": "training.svg",
    "Inference, batch 32": "",
    "Inference, batch 32, second set": "",
}
UNSETTLED = "†"


def digits(number: float) -> str:
    """Three significant digits, or all those before the point."""
    places = 2 - math.floor(math.log10(float(f"{number:.3g}")))
    return f"{number:.{max(places, 0)}f}"


def title(case: Case) -> str:
    if case.train:
        usual = case.batch == case.workload.train_batch
        return "Training" if usual else f"Training, batch {case.batch}"
    return f"Inference, batch {case.batch}" + ", second set" * (case.name in SECOND_SET)


def sections(results: Results) -> dict[str, list[Row]]:
    grouped: dict[str, list[Row]] = {heading: [] for heading in CHARTS}
    for row in results.rows:
        grouped.setdefault(title(row.case), []).append(row)
    return {heading: rows for heading, rows in grouped.items() if rows}


def markdown(header: Sequence[str], alignment: str, lines: Iterable[Sequence[str]]) -> str:
    rule = ["--:" if side == "r" else "---" for side in alignment]
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, rule, *lines])


def speedup(row: Row) -> str:
    return f"{row.race.speedup():.2f}{'' if row.settled else UNSETTLED}"


def names_in(rows: Sequence[Row]) -> list[str]:
    present = {setting.name for row in rows for setting in row.race.settings()}
    return [name for name in TITLES if name in present]


def cell(row: Row, name: str) -> str:
    if name not in names_in([row]):
        return ""
    best = row.race.best(name)
    mode = f", {best.mode}" if best.is_peer and len(PEERS[name].modes) > 1 else ""
    time = digits(row.race.median(best))
    return f"{f'**{time}**' if best == row.race.best_peer() else time} ({best.threads}{mode})"


def table(rows: Sequence[Row], peak: float) -> str:
    names = names_in(rows)

    def line(row: Row) -> list[str]:
        low, high = row.race.quartiles()
        share = row.flops / peak / 1e6 / row.race.median(row.race.best(KERF))
        figures = f"**{speedup(row)}** ({low:.2f} to {high:.2f})", f"{share:.0%}"
        return [f"`{row.case.name}`", *figures, *(cell(row, name) for name in names)]

    header = ["Workload", "Speed-up", "Of peak", *(TITLES[name] for name in names)]
    return markdown(header, "l" + "r" * (len(header) - 1), map(line, rows))


def summary(everywhere: Sequence[Results]) -> str:
    """One line for each table of each processor."""

    def line(processor: str, heading: str, rows: Sequence[Row]) -> list[str]:
        ranked = sorted(rows, key=lambda row: row.race.speedup())
        mean = geometric_mean(row.race.speedup() for row in rows)
        slower = [row for row in ranked if round(row.race.speedup(), 2) < 1]
        losses = ", ".join(f"`{row.case.name}` {speedup(row)}" for row in slower) or "none"
        extent = f"{speedup(ranked[0])} to {speedup(ranked[-1])}"
        return [processor, heading, str(len(rows)), f"{mean:.2f}", extent, losses]

    header = ["Processor", "Work", "Models", "Geometric mean", "Range", "Slower than a peer on"]
    lines = [
        line(results.processor, heading, rows)
        for results in everywhere
        for heading, rows in sections(results).items()
        if heading in CHARTS
    ]
    unsettled = any(UNSETTLED in text for one in lines for text in one)
    return markdown(header, "llrrrl", lines) + f"\n{UNSETTLED} did not settle.\n" * unsettled


def chart(heading: str, processor: str, rows: Sequence[Row]) -> str:
    """Bars from the fastest peer's speed, on a logarithmic scale."""
    speedups = [row.race.speedup() for row in rows]
    least, most = min(*speedups, 1), max(*speedups, 2)
    height = 70 + 26 * len(rows)

    def x(ratio: float) -> float:
        return 130 + 330 * math.log(ratio / least) / math.log(most / least)

    marks = [
        f'<rect width="640" height="{height}" rx="6" fill="#fff"/>',
        f'<text x="12" y="24" font-weight="bold">{heading}: speed over the fastest peer</text>',
        f'<text x="12" y="44">{escape(processor)}, float32</text>',
    ]
    for index, (row, ratio) in enumerate(zip(rows, speedups)):
        y, (left, right) = 60 + 26 * index, sorted([x(1), x(ratio)])
        colour = "#2a6fb0" if ratio >= 1 else "#c2572b"
        label = f"{speedup(row)}&#215; {TITLES[row.race.best_peer().name]}"
        marks += [
            f'<text x="12" y="{y + 14}">{row.case.name}</text>',
            f'<path d="M{left:.0f} {y}H{right:.0f}v18H{left:.0f}z" fill="{colour}"/>',
            f'<text x="{right + 8:.0f}" y="{y + 14}">{label}</text>',
        ]
    marks.append(f'<path d="M{x(1):.0f} 56V{height - 12}" stroke="#222"/>')
    size = f'width="640" height="{height}" font-family="sans-serif" font-size="14" fill="#222"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *marks, "</svg>\n"])


def section(rows: Sequence[Row], results: Results) -> str:
    where = f"{results.processor}, with an FMA peak of {results.peak:.0f} GFLOP/s:"
    return f"{where}\n\n{table(rows, results.peak)}"


def fill(page: Path, name: str, body: str) -> None:
    """Replaces what stands between the page's two comments of that name."""
    start, end = f"<!-- ./dev bench --docs: {name} -->\n", "<!-- end -->"
    pattern = re.compile(f"{re.escape(start)}.*?{end}", re.DOTALL)
    text, count = pattern.subn(lambda _: f"{start}{body}\n{end}", page.read_text())
    if count != 1:
        raise ValueError(f'{page} needs one line "{start.strip()}", and "{end}" below it.')
    page.write_text(text)


def write_docs(root: Path, here: Results, everywhere: Sequence[Results]) -> None:
    """The summaries are of every processor, and the full tables and the charts of this one."""
    parts = []
    for heading, rows in sections(here).items():
        if heading not in CHARTS:
            continue
        parts.append(f"### {heading}\n{section(rows, here)}")
        if image := CHARTS[heading]:
            (root / "docs" / image).write_text(chart(heading, here.processor, rows))
            parts.append(f"![{heading}: Kerf's speed over the fastest peer's]({image})\n")
    fill(root / "docs/performance.md", "tables", "\n".join(parts))
    for page in "docs/performance.md", "README.md":
        fill(root / page, "summary", summary(everywhere))
