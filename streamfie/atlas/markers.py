"""Choose markers from a stream of genome-wide counts, keeping only each cell type's best so far."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamfie.atlas.rates import ratio, typical_of
from streamfie.core.ragged import offsets_of, pack, row_sums, spans
from streamfie.core.regions import Regions
from streamfie.options import MarkerOptions

# A block of CpGs is cut at this length.
LONGEST_BLOCK = 2000
# A TIM has fewer than this many cell types without reads.
TOO_MANY_MISSING = 2
# Without --min-depth: CelFiE's rule for the median type at a TIM, and enough for a block's mean in every type.
LEAST_TIM_DEPTH = 15
LEAST_BLOCK_DEPTH = 5
_BY_CPG: tuple[str, ...] = ("sites", "methylated", "depth", "is_allowed")


@dataclass(frozen=True)
class Stretch:
    """Counts (CpGs, donors) along one contig, in order."""

    contig: str
    sites: np.ndarray
    methylated: np.ndarray
    depth: np.ndarray
    is_allowed: np.ndarray  # may be, or be in, a marker
    types: np.ndarray  # each donor's cell type, in order. A matrix has one donor of each

    def __getitem__(self, rows: slice) -> "Stretch":
        return replace(self, **{name: getattr(self, name)[rows] for name in _BY_CPG})

    def only_within(self, allowed: Regions) -> "Stretch":
        keys = pack(allowed.contig_ids([self.contig]), self.sites)
        return replace(self, is_allowed=allowed.covers(keys))

    def __add__(self, other: "Stretch") -> "Stretch":
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _BY_CPG
        }
        return replace(self, **joined)


@dataclass(frozen=True)
class Marker:
    contig: str
    start: int
    end: int
    site: int  # the TIM itself, or a block's first CpG
    target: int
    score: float
    methylated: np.ndarray  # summed over the marker, by cell type
    depth: np.ndarray
    cpg_indices: tuple[int, ...] = ()  # its first and the one after its last, if the donors have no positions


@dataclass(frozen=True)
class Candidates:
    """An entry for each, with the meanings of `Marker`."""

    targets: np.ndarray
    scores: np.ndarray
    sites: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


Groups = list[list[int]]  # the columns behind each target
Finder = Callable[[Stretch, slice, Groups, MarkerOptions], Candidates]  # the slice has the rows to judge


def _with_margins(stretches: Iterable[Stretch], margin: int) -> Iterator[tuple[Stretch, slice]]:
    """Each CpG once among the rows to judge, with at least `margin` bases of its neighbours around it."""
    held = None
    first = 0
    for stretch in stretches:
        if held is not None and held.contig != stretch.contig:
            yield held, slice(first, len(held.sites))
            held = None
            first = 0
        held = stretch if held is None else held + stretch
        stop = int(np.searchsorted(held.sites, held.sites[-1] - margin))
        if stop > first:
            yield held, slice(first, stop)
            cut = int(np.searchsorted(held.sites, held.sites[stop] - margin))
            held = held[cut:]
            first = stop - cut
    if held is not None:
        yield held, slice(first, len(held.sites))


def _pooled(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The sums of the columns that have each label, from 0 on."""
    if np.array_equal(labels, np.arange(len(labels))):
        return values
    return values @ np.eye(labels.max() + 1)[labels]


def _targets_of(groups: Groups) -> np.ndarray:
    """By cell type."""
    targets = np.empty(sum(map(len, groups)), np.int64)
    for target, columns in enumerate(groups):
        targets[columns] = target
    return targets


def _range_without_one(
    methylated: np.ndarray, depth: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest rate that each label's donors give together, as any one is left out.

    A marker is scored by the worse of these, so that no single donor can carry it.
    """
    totals = [_pooled(values, labels) for values in (methylated, depth)]
    lowest = ratio(*totals)
    highest = lowest.copy()
    for donor in np.flatnonzero(np.bincount(labels)[labels] > 1).tolist():
        own = labels[donor]
        rest = ratio(totals[0][:, own] - methylated[:, donor], totals[1][:, own] - depth[:, donor])
        lowest[:, own] = np.fmin(lowest[:, own], rest)
        highest[:, own] = np.fmax(highest[:, own], rest)
    return lowest, highest


def _tims(stretch: Stretch, rows: slice, groups: Groups, options: MarkerOptions) -> Candidates:
    """CelFiE's tissue-informative markers: the CpGs at which a target is furthest from the median."""
    own = stretch[rows]
    labels = _targets_of(groups)[own.types]
    methylated = _pooled(own.methylated, labels)
    depth = _pooled(own.depth, labels)
    n_known = np.count_nonzero(depth, axis=1)
    is_deep = typical_of(depth) >= (LEAST_TIM_DEPTH if options.min_depth is None else options.min_depth)
    is_known = (len(groups) - n_known < TOO_MANY_MISSING) & (n_known > 1)
    usable = np.flatnonzero(own.is_allowed & is_deep & is_known)
    rates = ratio(methylated[usable], depth[usable])
    typical = typical_of(rates)[:, None]
    differences = typical - np.clip(
        typical, *_range_without_one(own.methylated[usable], own.depth[usable], labels)
    )
    # Two types are equally far from their median, so each CpG goes to the less methylated.
    scores = np.nan_to_num(2 * differences if len(groups) == 2 else abs(differences), nan=-1).T
    if len(usable) > options.top:
        best = np.argpartition(-scores, options.top, axis=1)[:, : options.top]
    else:
        best = np.indices(scores.shape)[1]
    targets = np.repeat(np.arange(len(groups)), best.shape[1])
    best = best.reshape(-1)
    sites = own.sites[usable[best]]
    starts = np.maximum(sites - options.window, 0)
    return Candidates(targets, scores[targets, best], sites, starts, sites + 1 + options.window)


class _Windows:
    """Counts over any run of a stretch's CpGs, from `first` to before `stop`."""

    def __init__(self, stretch: Stretch, groups: Groups) -> None:
        self.stretch = stretch
        self.methylated_before = _sums_before(_pooled(stretch.methylated, stretch.types))
        self.depth_before = _sums_before(_pooled(stretch.depth, stretch.types))
        self.target_of = _targets_of(groups)

    def depth(self, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        return self.depth_before[stop] - self.depth_before[first]

    def gaps(self, first: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least methylated target, and how far all others lie above all of it. NaN if any is unknown."""
        rates = ratio(self.methylated_before[stop] - self.methylated_before[first], self.depth(first, stop))
        targets = self.target_of[rates.argmin(axis=1)]
        return targets, self._gaps(targets, rates, rates)

    def gaps_without_one(self, first: np.ndarray, stop: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The same at its least, as any one donor of each type is left out."""
        cpgs = spans(first, stop - first)
        methylated = row_sums(self.stretch.methylated[cpgs], stop - first)
        depth = row_sums(self.stretch.depth[cpgs], stop - first)
        return self._gaps(targets, *_range_without_one(methylated, depth, self.stretch.types))

    def _gaps(self, targets: np.ndarray, lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
        is_own = self.target_of == targets[:, None]
        return np.where(is_own, np.inf, lowest).min(axis=1) - np.where(is_own, highest, -np.inf).max(axis=1)


def _sums_before(values: np.ndarray) -> np.ndarray:
    return np.pad(np.cumsum(values, axis=0), ((1, 0), (0, 0)))


def _seeds(stretch: Stretch, windows: _Windows, options: MarkerOptions) -> tuple[np.ndarray, np.ndarray]:
    """The first CpG and the target of each run of `block_cpgs` close CpGs that would make a marker."""
    size = options.block_cpgs
    least_depth = LEAST_BLOCK_DEPTH if options.min_depth is None else options.min_depth
    barred_before = offsets_of(~stretch.is_allowed)
    seeds = np.arange(max(len(stretch.sites) - size + 1, 0))
    seeds = seeds[stretch.sites[seeds + size - 1] - stretch.sites[seeds] <= options.block_span]
    seeds = seeds[barred_before[seeds + size] == barred_before[seeds]]
    seeds = seeds[windows.depth(seeds, seeds + size).min(axis=1) >= least_depth * size]
    targets, gaps = windows.gaps(seeds, seeds + size)
    return seeds[gaps >= options.min_gap], targets[gaps >= options.min_gap]


def _blocks(stretch: Stretch, rows: slice, groups: Groups, options: MarkerOptions) -> Candidates:
    """Overlapping seeds of one target make a block."""
    size = options.block_cpgs
    sites = stretch.sites
    windows = _Windows(stretch, groups)
    seeds, targets = _seeds(stretch, windows, options)
    opens_block = (np.diff(seeds, prepend=-size) >= size) | (np.diff(targets, prepend=-1) != 0)
    first = seeds[opens_block]
    stop = seeds[np.roll(opens_block, -1)] + size
    is_judged = (first >= rows.start) & (first < rows.stop)
    first = first[is_judged]
    targets = targets[opens_block][is_judged]
    stop = np.minimum(stop[is_judged], np.searchsorted(sites, sites[first] + LONGEST_BLOCK))

    def is_useless(cpgs: np.ndarray) -> np.ndarray:
        own_target, gap = windows.gaps(cpgs, cpgs + 1)
        return (own_target != targets) | ~(gap >= options.min_gap / 2)

    for _ in range(size):  # a seed may overhang the block: shed end CpGs that do not tell the target apart
        first += is_useless(first) & (stop - first > size)
        stop -= is_useless(stop - 1) & (stop - first > size)
    scores = windows.gaps_without_one(first, stop, targets)
    good = scores >= options.min_gap
    starts = sites[first[good]]
    return Candidates(targets[good], scores[good], starts, starts, sites[stop[good] - 1] + 2)


FINDERS: dict[str, Finder] = {"haplotype": _blocks, "tim": _tims}


def _marker(stretch: Stretch, found: Candidates, row: int) -> Marker:
    first, stop = np.searchsorted(stretch.sites, [found.starts[row], found.ends[row]])
    return Marker(
        contig=stretch.contig,
        start=int(found.starts[row]),
        end=int(found.ends[row]),
        site=int(found.sites[row]),
        target=int(found.targets[row]),
        score=float(found.scores[row]),
        methylated=np.bincount(stretch.types, stretch.methylated[first:stop].sum(axis=0)),
        depth=np.bincount(stretch.types, stretch.depth[first:stop].sum(axis=0)),
    )


def select(stretches: Iterable[Stretch], groups: Groups, options: MarkerOptions) -> list[Marker]:
    """The markers by target, best first. A site that two targets chose goes to neither."""
    best: list[list[Marker]] = [[] for _ in groups]
    margin = max(options.window + 1, 2 * LONGEST_BLOCK + options.block_span)
    for stretch, rows in _with_margins(stretches, margin):
        found = FINDERS[options.method](stretch, rows, groups, options)
        to_beat = np.array([own[-1].score if len(own) == options.top else 0 for own in best])
        for row in np.flatnonzero(found.scores > to_beat[found.targets]).tolist():
            best[found.targets[row]].append(_marker(stretch, found, row))
        for own in best:
            own.sort(key=lambda marker: (-marker.score, marker.contig, marker.site))
            del own[options.top :]
    markers = [marker for own in best for marker in own]
    claims = Counter((marker.contig, marker.site) for marker in markers)
    return [marker for marker in markers if claims[marker.contig, marker.site] == 1]
