"""What a sheet's column holds: groups, a quantity, or identifiers."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

MOST_GROUPS = 12
# So few different numbers are groups, whatever they are.
FEW_VALUES = 4
# Whole numbers this large, and all different, are serial numbers.
LEAST_SERIAL_NUMBER = 10_000
# Not "none" or "-", which may be a treatment or a receptor's status.
UNKNOWN = ("", "na", "n/a", "#n/a", "nan", "null")
BATCH_WORDS = {"batch", "plate", "run", "lane", "flowcell", "site", "centre", "center", "lab", "kit"}
IDENTIFIER_WORDS = {
    "id",
    "subject",
    "patient",
    "donor",
    "participant",
    "individual",
    "barcode",
    "mrn",
    "accession",
}
COUNTING_WORDS = {"no", "nr", "number", "code", "name"}
# Not 1,200, which may be either of two numbers.
_NUMBER = re.compile(r"(?![1-9]\d{0,2},\d{3}$)[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?")


class UnusableError(Exception):
    """Why one analysis cannot be made from the sheet. It costs only that analysis."""


@dataclass(frozen=True)
class Column:
    name: str
    samples: list[str]
    cells: np.ndarray  # '' where unknown. Those that differ only in case or spacing are spelt alike

    @staticmethod
    def of(name: str, cells: Mapping[str, str]) -> "Column":
        """cells: by sample."""
        spelling = dict.fromkeys(UNKNOWN, "")
        for cell, _ in Counter(cells.values()).most_common():
            spelling.setdefault(_plain(cell), cell)
        return Column(name, list(cells), np.array([spelling[_plain(cell)] for cell in cells.values()], str))

    @property
    def is_known(self) -> np.ndarray:
        return self.cells != ""

    @cached_property
    def numbers(self) -> np.ndarray:
        """NaN where a cell is not one."""
        return np.array(
            [float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else np.nan for cell in self.cells]
        )

    def fault(self, row: int, needed: str) -> str:
        return (
            f"the column {self.name} has {str(self.cells[row])!r} for {self.samples[row]}, where {needed} is needed. "
            "Correct the sheet, or leave the cell empty."
        )

    @cached_property
    def _words(self) -> list[str]:
        return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", self.name)]

    @property
    def _last_word(self) -> str:
        """That which says what it is: `batch` in `Batch number`, and `age` in `patient_age`."""
        meaningful = [word for word in self._words if word not in COUNTING_WORDS]
        return meaningful[-1] if meaningful else ""

    @property
    def is_batch(self) -> bool:
        return "batch" in self._words or self._last_word in BATCH_WORDS or self._is_batch_id

    @property
    def _is_batch_id(self) -> bool:
        return self._last_word == "id" and not BATCH_WORDS.isdisjoint(self._words)

    @cached_property
    def _whole_numbers(self) -> np.ndarray | None:
        """The different values, if every one is a whole number."""
        known = self.numbers[self.is_known]
        return np.unique(known) if len(known) and (known % 1 == 0).all() else None

    @cached_property
    def is_identifier(self) -> bool:
        values = self._whole_numbers
        is_named_so = self._last_word in IDENTIFIER_WORDS and not self.is_batch
        if is_named_so and (self._last_word == "id" or len(set(self.cells[self.is_known])) > 2):
            return True
        if values is None or not FEW_VALUES < len(values) == self.is_known.sum():
            return False
        is_row_number = values[0] <= 1 and values[-1] - values[0] == len(values) - 1
        return bool(is_row_number or values[0] >= LEAST_SERIAL_NUMBER)

    @cached_property
    def is_quantity(self) -> bool:
        """Like an age, and unlike batches 1 to 5."""
        known = self.numbers[self.is_known]
        n_values = len(np.unique(known))
        if np.isnan(known).any() or n_values <= FEW_VALUES or self.is_batch:
            return False
        if self._whole_numbers is None or n_values > MOST_GROUPS or n_values == len(known):
            return True
        return bool(np.ptp(known) >= MOST_GROUPS)  # too far apart to be the numbers of groups

    @cached_property
    def labels(self) -> np.ndarray:
        """Each sample's group, or '' for none. A quantity is split at its median."""
        if not self.is_quantity:
            return self.cells
        median = np.nanmedian(self.numbers)
        halves = np.where(self.numbers <= median, f"up to {median:g}", f"above {median:g}")
        return np.where(self.is_known, halves, "")

    @property
    def makes_groups(self) -> bool:
        """Whether it looks like a grouping, and not like a constant or an identifier."""
        sizes = Counter(self.labels[self.is_known])
        return not self.is_identifier and 2 <= len(sizes) <= MOST_GROUPS and max(sizes.values()) >= 2


def _plain(cell: str) -> str:
    """1 and 1.0 are alike too, as a data frame with a gap writes them."""
    return re.sub(r"^(\d+)\.0$", r"\1", " ".join(cell.split()).casefold())
