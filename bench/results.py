"""Measured rows, kept with every round's times in one file for each processor."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rounds import Race, Setting
from workloads import WORKLOADS, Case


@dataclass
class Row:
    case: Case
    race: Race
    settled: bool
    flops: float

    def to_json(self) -> dict[str, Any]:
        times = [
            [*setting, [turns.get(setting) for turns in self.race.rounds]]
            for setting in self.race.settings()
        ]
        return {**asdict(self.case), "settled": self.settled, "flops": self.flops, "ms": times}

    @staticmethod
    def from_json(row: dict[str, Any]) -> "Row":
        settings = [Setting(*entry[:3]) for entry in row["ms"]]
        rounds = [
            {setting: time for setting, time in zip(settings, times) if time is not None}
            for times in zip(*(entry[3] for entry in row["ms"]))
        ]
        case = Case(row["name"], row["batch"], row["train"])
        return Row(case, Race(rounds), row["settled"], row["flops"])


@dataclass
class Results:
    processor: str  # With the number of cores used.
    peak: float = 0  # In GFLOP/s.
    rows: list[Row] = field(default_factory=list)

    def add(self, row: Row) -> None:
        """It replaces an earlier row of its case."""
        self.rows = [old for old in self.rows if old.case != row.case] + [row]
        order = list(WORKLOADS)
        self.rows.sort(key=lambda one: (one.case.train, order.index(one.case.name), one.case.batch))

    def path(self, folder: Path) -> Path:
        return folder / f"{'-'.join(re.findall('[a-z0-9]+', self.processor.lower()))}.jsonl"

    def save(self, folder: Path) -> None:
        lines = [{"processor": self.processor, "peak": self.peak}, *map(Row.to_json, self.rows)]
        folder.mkdir(exist_ok=True)
        text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
        self.path(folder).write_text(text)

    @staticmethod
    def load(path: Path) -> "Results":
        head, *rows = map(json.loads, path.read_text().splitlines())
        return Results(head["processor"], head["peak"], list(map(Row.from_json, rows)))
