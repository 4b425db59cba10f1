"""Labels and colours that tell things apart."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# Okabe and Ito's colours, which colour-blind readers can tell apart. Patterns multiply them.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#999999")
PATTERNS = ("", "////", "....", "\\\\\\\\", "xxxx", "----")
MARKERS = "os^Dv*"
MOST_FILLS = len(COLOURS) * len(PATTERNS)


@dataclass(frozen=True)
class Palette:
    """A cell type looks the same in every figure. The eight largest get a plain colour each."""

    ranks: dict[str, int]

    @staticmethod
    def of(shares: np.ndarray, cell_types: Sequence[str]) -> "Palette":
        order = np.argsort(-shares.mean(axis=0) - shares.max(axis=0), kind="stable")
        return Palette({cell_types[column]: rank for rank, column in enumerate(order)})

    def fill(self, cell_type: str) -> dict[str, Any]:
        pattern, colour = divmod(self.ranks[cell_type] % MOST_FILLS, len(COLOURS))
        return {"facecolor": COLOURS[colour], "hatch": PATTERNS[pattern], "edgecolor": "white"}

    def line(self, cell_type: str) -> dict[str, Any]:
        pattern, colour = divmod(self.ranks[cell_type] % MOST_FILLS, len(COLOURS))
        return {"color": COLOURS[colour], "marker": MARKERS[pattern], "linestyle": "--" if pattern else "-"}


def short(names: Sequence[str], most: int = 32) -> list[str]:
    """Names that differ keep labels that differ."""
    labels = [_without_middle(name, most) for name in names]
    alike: dict[str, dict[str, None]] = {}
    for name, label in zip(names, labels, strict=True):
        alike.setdefault(label, {})[name] = None
    apart = {name: label for own in alike.values() if len(own) > 1 for name, label in _apart(list(own), most)}
    return [apart.get(name, label) for name, label in zip(names, labels, strict=True)]


def _without_middle(name: str, most: int) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def _apart(names: list[str], most: int) -> list[tuple[str, str]]:
    """Their common ends, and between those all that differs."""
    ends = most // 4
    first = max(len(os.path.commonprefix(names)) - ends, ends)
    spare = max(len(os.path.commonprefix([name[::-1] for name in names])) - ends, ends)
    return [
        (name, f"{name[:ends]}…{name[first : max(len(name) - spare, first + 2 * ends)]}…{name[-ends:]}")
        for name in names
    ]
