"""Measured rows as tables and a chart, for the terminal and for docs/performance.md."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

from contestants import PEERS, ROOT
from workloads import Case

# Python's overhead is taken off a peer's time where it is more than this share of it.
OVERHEAD_SHARE = 0.1


@dataclass
class Row:
    case: Case
    times: dict[str, list[float]]  # In ms, one for each round, by contestant.
    overheads: dict[str, float]  # Each peer's time on the identity model.
    flops: float = 0
    peak: float = 0  # In GFLOP/s.

    def overhead(self, name: str) -> float:
        overhead, times = self.overheads.get(name, 0), self.times[name]
        # It was measured at another moment, and no round's time can have been all overhead.
        return min(overhead, 0.9 * min(times)) if overhead > OVERHEAD_SHARE * median(times) else 0

    def net(self, name: str) -> float:
        return median(self.times[name]) - self.overhead(name)

    def best_peer(self) -> str:
        return min((name for name in self.times if name in PEERS), key=self.net)

    def ratios(self) -> list[float]:
        """Kerf's speed over the fastest peer's, round by round."""
        peer = self.best_peer()
        pairs = zip(self.times["kerf"], self.times[peer])
        return [(theirs - self.overhead(peer)) / ours for ours, theirs in pairs]

    def cell(self, name: str) -> str:
        if name not in self.times:
            return ""
        gross = f" ({digits(median(self.times[name]))})" if self.overhead(name) else ""
        return digits(self.net(name)) + gross


def digits(number: float) -> str:
    return f"{number:.{max(2 - math.floor(math.log10(number)), 0)}f}"


def title(case: Case) -> str:
    work = "Training" if case.train else f"Inference, batch {case.batch}"
    return f"{work}, {case.threads} thread{'s' * (case.threads > 1)}"


def table(rows: Sequence[Row]) -> str:
    names = [name for name in ("kerf", "llvm", *PEERS) if any(name in row.times for row in rows)]
    titles = {"kerf": "Kerf", "llvm": "`llvm`"} | {name: PEERS[name].title for name in PEERS}
    lines = [["Workload", "Speed-up", "Of peak", *(titles[name] for name in names)]]
    lines.append(["---", *["--:"] * (len(lines[0]) - 1)])
    for row in rows:
        ratios = row.ratios()
        speedup = f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"
        share = f"{row.flops / row.peak / 1e6 / row.net('kerf'):.0%}"
        lines.append([f"`{row.case.name}`", speedup, share, *map(row.cell, names)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def means(rows: Sequence[Row]) -> str:
    speedups = {row.case.name: median(row.ratios()) for row in rows}
    text = f"Geometric mean: {geometric_mean(speedups.values()):.2f}"
    if speedups.pop("tiny_mlp", None) and speedups:
        text += f", and {geometric_mean(speedups.values()):.2f} without `tiny_mlp`"
    return text + "."


def sections(rows: Sequence[Row]) -> dict[str, list[Row]]:
    grouped: dict[str, list[Row]] = {}
    for row in rows:
        grouped.setdefault(title(row.case), []).append(row)
    return grouped


def chart(heading: str, rows: Sequence[Row]) -> str:
    """Bars from the fastest peer's speed, on a logarithmic scale."""
    speedups = [median(row.ratios()) for row in rows]
    least, most = min(*speedups, 1), max(*speedups, 2)
    height = 50 + 26 * len(rows)

    def x(speedup: float) -> float:
        return 120 + 340 * math.log(speedup / least) / math.log(most / least)

    marks = [
        f'<rect width="640" height="{height}" rx="6" fill="#fff"/>',
        f'<text x="12" y="24" font-weight="bold">{heading}: speed over the fastest peer</text>',
    ]
    for index, (row, speedup) in enumerate(zip(rows, speedups)):
        y, (left, right) = 40 + 26 * index, sorted([x(1), x(speedup)])
        colour = "#2a6fb0" if speedup >= 1 else "#c2572b"
        label = f"{speedup:.2f}&#215; {PEERS[row.best_peer()].title}"
        marks += [
            f'<text x="12" y="{y + 14}">{row.case.name}</text>',
            f'<path d="M{left:.0f} {y}H{right:.0f}v18H{left:.0f}z" fill="{colour}"/>',
            f'<text x="{right + 8:.0f}" y="{y + 14}">{label}</text>',
        ]
    marks.append(f'<path d="M{x(1):.0f} 36V{height - 12}" stroke="#222"/>')
    size = f'width="640" height="{height}" font-family="sans-serif" font-size="14" fill="#222"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *marks, "</svg>\n"])


def write_docs(rows: Sequence[Row], docs: Path = ROOT / "docs") -> None:
    """Replaces the body of each section of the page that the rows are for."""
    page = docs / "performance.md"
    text = page.read_text()
    for heading, group in sections(rows).items():
        section = re.search(rf"^### {heading}\n(.*?)\n(?=^#)", text, re.MULTILINE | re.DOTALL)
        if not section:
            print(f'{page} has no section "{heading}", so those rows are left out.')
            continue
        body = f"{table(group)}\n{means(group)}\n"
        if image := re.search(r"!\[.*\]\((.*\.svg)\)\n\n", section[1]):
            (docs / image[1]).write_text(chart(heading, group))
            body = image[0] + body
        text = text[: section.start(1)] + body + text[section.end(1) :]
    page.write_text(text)
