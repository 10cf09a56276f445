"""The rules of a race: who runs the next round, which setting counts, and when to stop."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median, quantiles
from typing import NamedTuple

KERF = "kerf"
BACKENDS = "onednn", "llvm"  # Columns of their own, which never count as Kerf or as a peer.

# Every setting runs this many rounds, unless it takes over a second and is hopelessly behind.
HEATS = 3
LONG_MS, HOPELESS = 1000, 2.5
# After that it runs while its fastest turn is within this factor of its side's best median.
CLOSE = 1.15
# The two estimates of the speed-up must be this near after each of the last few rounds.
AGREEMENT, AGREED_ROUNDS = 0.03, 3


class Setting(NamedTuple):
    name: str  # KERF, one of BACKENDS, or a peer.
    mode: str
    threads: int

    @property
    def is_peer(self) -> bool:
        return self.name not in (KERF, *BACKENDS)


def thread_counts(cores: int) -> list[int]:
    """All the cores, and each power of two below that."""
    return sorted({cores, *(2**power for power in range(cores.bit_length()))}, reverse=True)


def net_ms(gross: float, overhead: float) -> float:
    """The two were timed one after the other, and no call can have been all overhead."""
    return max(gross - overhead, 0.1 * gross)


@dataclass
class Race:
    rounds: list[dict[Setting, float]] = field(default_factory=list)  # Each turn's median, in ms.

    def settings(self) -> list[Setting]:
        return list(dict.fromkeys(setting for turns in self.rounds for setting in turns))

    def times(self, setting: Setting) -> list[float]:
        return [turns[setting] for turns in self.rounds if setting in turns]

    def median(self, setting: Setting) -> float:
        return median(self.times(setting))

    def fastest(self, settings: Iterable[Setting]) -> Setting:
        return min(settings, key=self.median)

    def best(self, name: str) -> Setting:
        return self.fastest(setting for setting in self.settings() if setting.name == name)

    def best_peer(self) -> Setting:
        return self.fastest(setting for setting in self.settings() if setting.is_peer)

    def speedup(self) -> float:
        return self.median(self.best_peer()) / self.median(self.best(KERF))

    def ratios(self) -> list[float]:
        """The speed-up within each round that both of the best settings ran."""
        ours, theirs = self.best(KERF), self.best_peer()
        return [one[theirs] / one[ours] for one in self.rounds if ours in one and theirs in one]

    def quartiles(self) -> tuple[float, float]:
        ratios = self.ratios()
        if len(ratios) == 1:
            return ratios[0], ratios[0]
        low, _, high = quantiles(ratios, method="inclusive")
        return low, high

    def is_worth_trying(self, new: Setting) -> bool:
        """Fewer threads are not tried where more take over a second, to save time and memory."""
        wider = (old for old in self.settings() if (old.name, old.mode) == (new.name, new.mode))
        return all(self.median(old) < LONG_MS for old in wider)

    def contenders(self) -> list[Setting]:
        """One that was left out returns if the others slow down, so old times cannot win."""
        ours, theirs = self.median(self.best(KERF)), self.median(self.best_peer())

        def runs(setting: Setting) -> bool:
            least = min(self.times(setting))
            behind = least / (theirs if setting.is_peer else ours)
            if len(self.rounds) < HEATS:
                return least < LONG_MS or behind < HOPELESS
            return behind <= CLOSE

        return list(filter(runs, self.settings()))

    def agrees(self) -> bool:
        """Whether the ratio of the medians is the median of the ratios. Drift parts them."""
        return abs(median(self.ratios()) / self.speedup() - 1) <= AGREEMENT

    def is_settled(self, fewest: int) -> bool:
        if len(self.ratios()) < max(fewest, AGREED_ROUNDS):
            return False
        ends = range(len(self.rounds), len(self.rounds) - AGREED_ROUNDS, -1)
        return all(Race(self.rounds[:end]).agrees() for end in ends)
