"""The atlas: what each cell type looks like at the markers."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, TypeVar

from streamfie.atlas.parts.base import Methylation, Part
from streamfie.atlas.parts.classes import Classes
from streamfie.atlas.parts.counts import Counts
from streamfie.atlas.parts.epistates import Epistates
from streamfie.atlas.parts.learnt import Donors, States
from streamfie.core import hashing
from streamfie.core.regions import POSITIONS, Regions

MAX_CELL_TYPES = 500
Kind = TypeVar("Kind", bound=Part)


@dataclass(frozen=True)
class Atlas:
    """A published table gives one part. `atlas build` gives all."""

    cell_types: tuple[str, ...]
    markers: Regions
    counts: Counts | None = None
    epistates: Epistates | None = None
    classes: Classes | None = None
    coordinates: str = POSITIONS  # of its CpGs
    provenance: dict[str, Any] = field(default_factory=dict)
    states: States | None = None
    donors: Donors | None = None

    @property
    def parts(self) -> list[Part]:
        return [value for value in vars(self).values() if isinstance(value, Part)]

    @property
    def methylation(self) -> list[Methylation]:
        """The parts that a model can rest on, the most detailed first."""
        return [part for part in self.parts if isinstance(part, Methylation)]

    def find(self, kind: type[Kind]) -> Kind | None:
        return getattr(self, kind.name)

    def part(self, kind: type[Kind]) -> Kind:
        """For a caller who knows that it is there."""
        found = self.find(kind)
        assert found is not None, kind.name
        return found

    def with_each_part(self, change: Callable[[Part], Part | None]) -> "Atlas":
        changed: dict[str, Any] = {part.name: change(part) for part in self.parts}
        return replace(self, **changed)

    def digest(self) -> str:
        # Results hold this fingerprint, so a part that format 1 lacked counts only where it is present.
        learnt = tuple(filter(None, (self.states, self.donors)))
        content = (self.cell_types, self.coordinates, self.counts, self.epistates, self.classes, learnt)
        return hashing.digest(*_leaves(content))


def _leaves(value: Any) -> list[Any]:
    if is_dataclass(value):
        value = tuple(getattr(value, declared.name) for declared in fields(value) if declared.compare)
    if isinstance(value, tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value]
