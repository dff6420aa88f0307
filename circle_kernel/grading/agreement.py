"""How far two sets of labels agree."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Agreement:
    compared: int
    agreed: int
    kappa: float | None  # Cohen's; None where chance alone would give full agreement
    differences: tuple[tuple[str, str, int], ...]  # theirs, ours and how often, the commonest first

    def __str__(self) -> str:
        if not self.compared:
            return "nothing to compare"
        kappa = "" if self.kappa is None else f", kappa {self.kappa:.2f}"
        return f"{self.agreed:,} of {self.compared:,} ({self.agreed / self.compared:.1%}{kappa})"


def agreement(pairs: Iterable[tuple[str | None, str | None]]) -> Agreement:
    """Over the pairs in which both sides have a label."""
    labelled = [(theirs, ours) for theirs, ours in pairs if theirs and ours]
    total = len(labelled)
    differences = Counter(sorted(pair for pair in labelled if pair[0] != pair[1]))
    agreed = total - differences.total()
    first, second = Counter(pair[0] for pair in labelled), Counter(pair[1] for pair in labelled)
    chance = sum(count * second[name] for name, count in first.items())
    kappa = (agreed * total - chance) / (total**2 - chance) if chance < total**2 else None
    return Agreement(total, agreed, kappa, tuple((*pair, count) for pair, count in differences.most_common()))
