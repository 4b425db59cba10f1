"""Choose markers from a stream of genome-wide counts, keeping only each cell type's best so far."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from streamfie.options import MarkerOptions

# A block of CpGs is cut at this length.
LONGEST_BLOCK = 2000
# A TIM has fewer than this many cell types without reads.
TOO_MANY_MISSING = 2


@dataclass(frozen=True)
class Stretch:
    """Counts (CpGs, cell types) along one contig, in order."""

    contig: str
    sites: np.ndarray
    methylated: np.ndarray
    depth: np.ndarray
    is_allowed: np.ndarray  # may be, or be in, a marker

    def __getitem__(self, rows: slice) -> "Stretch":
        return Stretch(
            self.contig, self.sites[rows], self.methylated[rows], self.depth[rows], self.is_allowed[rows]
        )

    def __add__(self, other: "Stretch") -> "Stretch":
        names = ("sites", "methylated", "depth", "is_allowed")
        return Stretch(
            self.contig, *(np.concatenate([getattr(self, name), getattr(other, name)]) for name in names)
        )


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


Groups = list[list[int]]  # the columns behind each target
# From a stretch and the rows to judge: arrays of target, score, site, start and end.
Finder = Callable[[Stretch, slice, Groups, MarkerOptions], tuple[np.ndarray, ...]]


def _with_margins(stretches: Iterable[Stretch], margin: int) -> Iterator[tuple[Stretch, slice]]:
    """Each CpG once among the rows to judge, with at least `margin` bases of its neighbours around it."""
    held, first = None, 0
    for stretch in stretches:
        if held is not None and held.contig != stretch.contig:
            yield held, slice(first, len(held.sites))
            held, first = None, 0
        held = stretch if held is None else held + stretch
        stop = int(np.searchsorted(held.sites, held.sites[-1] - margin))
        if stop > first:
            yield held, slice(first, stop)
            cut = int(np.searchsorted(held.sites, held.sites[stop] - margin))
            held, first = held[cut:], stop - cut
    if held is not None:
        yield held, slice(first, len(held.sites))


def _rates(methylated: np.ndarray, depth: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return methylated / depth


def _median(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Of each row's `known` values; the others are NaN, which sorts last."""
    ordered, rows = np.sort(values, axis=1), np.arange(len(values))
    return (ordered[rows, (known - 1) // 2] + ordered[rows, known // 2]) / 2


def _tims(stretch: Stretch, rows: slice, groups: Groups, options: MarkerOptions) -> tuple[np.ndarray, ...]:
    own = stretch[rows]
    methylated, depth = own.methylated, own.depth
    if len(groups) < depth.shape[1]:
        methylated, depth = (
            np.column_stack([values[:, columns].sum(axis=1) for columns in groups])
            for values in (methylated, depth)
        )
    known, least_depth = (
        np.count_nonzero(depth, axis=1),
        15 if options.min_depth is None else options.min_depth,
    )
    is_deep = _median(depth, np.full(len(depth), len(groups))) >= least_depth
    usable = np.flatnonzero(own.is_allowed & is_deep & (len(groups) - known < TOO_MANY_MISSING) & (known > 1))
    rates = _rates(methylated[usable], depth[usable])
    differences = _median(rates, known[usable])[:, None] - rates
    # Two types are equally far from their median, so each CpG goes to the less methylated.
    scores = np.nan_to_num(2 * differences if len(groups) == 2 else abs(differences), nan=-1).T
    best = (
        np.argpartition(-scores, options.top, axis=1)[:, : options.top]
        if len(usable) > options.top
        else np.indices(scores.shape)[1]
    )
    targets = np.indices(best.shape)[0].reshape(-1)
    sites = own.sites[usable[best.reshape(-1)]]
    return (
        targets,
        scores[targets, best.reshape(-1)],
        sites,
        np.maximum(sites - options.window, 0),
        sites + 1 + options.window,
    )


def _gaps(rates: np.ndarray, groups: Groups) -> tuple[np.ndarray, np.ndarray]:
    """The target that is least methylated, and how far all others lie above all of it. NaN if any is unknown."""
    group_of = np.empty(rates.shape[1], np.int64)
    for number, columns in enumerate(groups):
        group_of[columns] = number
    targets = group_of[rates.argmin(axis=1)]
    is_own = group_of == targets[:, None]
    return targets, np.where(is_own, np.inf, rates).min(axis=1) - np.where(is_own, rates, -np.inf).max(axis=1)


def _blocks(stretch: Stretch, rows: slice, groups: Groups, options: MarkerOptions) -> tuple[np.ndarray, ...]:
    size, sites, least_depth = (
        options.block_cpgs,
        stretch.sites,
        5 if options.min_depth is None else options.min_depth,
    )
    methylated, depth = (
        np.concatenate([np.zeros((1, v.shape[1])), np.cumsum(v, axis=0)])
        for v in (stretch.methylated, stretch.depth)
    )
    barred = np.concatenate([[0], np.cumsum(~stretch.is_allowed)])

    def gaps(first: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _gaps(_rates(methylated[stop] - methylated[first], depth[stop] - depth[first]), groups)

    # Seeds are runs of `size` close CpGs. Overlapping seeds of one target make a block.
    seeds = np.arange(max(len(sites) - size + 1, 0))
    seeds = seeds[
        (sites[seeds + size - 1] - sites[seeds] <= options.block_span)
        & (barred[seeds + size] == barred[seeds])
    ]
    seeds = seeds[(depth[seeds + size] - depth[seeds]).min(axis=1) >= least_depth * size]
    targets, seed_gaps = gaps(seeds, seeds + size)
    seeds, targets = seeds[seed_gaps >= options.min_gap], targets[seed_gaps >= options.min_gap]
    opens = np.flatnonzero((np.diff(seeds, prepend=-size) >= size) | (np.diff(targets, prepend=-1) != 0))
    first, stop = seeds[opens], seeds[np.append(opens[1:], len(seeds))[: len(opens)] - 1] + size
    judged = (first >= rows.start) & (first < rows.stop)
    first, targets = first[judged], targets[opens][judged]
    stop = np.minimum(stop[judged], np.searchsorted(sites, sites[first] + LONGEST_BLOCK))
    for _ in range(size):  # a seed may overhang the block: shed end CpGs that do not tell the target apart
        for edge, inwards in ((first, 1), (stop, -1)):
            own_target, own_gap = gaps(edge - (inwards < 0), edge + (inwards > 0))
            edge += inwards * (
                ((own_target != targets) | ~(own_gap >= options.min_gap / 2)) & (stop - first > size)
            )
    scores = gaps(first, stop)[1]
    good = scores >= options.min_gap
    return targets[good], scores[good], sites[first[good]], sites[first[good]], sites[stop[good] - 1] + 2


FINDERS: dict[str, Finder] = {"haplotype": _blocks, "tim": _tims}


def select(stretches: Iterable[Stretch], groups: Groups, options: MarkerOptions) -> list[Marker]:
    """The markers by target, best first."""
    best: list[list[Marker]] = [[] for _ in groups]
    for stretch, rows in _with_margins(
        stretches, max(options.window + 1, 2 * LONGEST_BLOCK + options.block_span)
    ):
        targets, scores, sites, starts, ends = FINDERS[options.method](stretch, rows, groups, options)
        to_beat = np.array([own[-1].score if len(own) == options.top else 0 for own in best])
        for i in np.flatnonzero(scores > to_beat[targets]):
            window = stretch[slice(*np.searchsorted(stretch.sites, [starts[i], ends[i]]))]
            start, end, site, target = (int(column[i]) for column in (starts, ends, sites, targets))
            best[target].append(
                Marker(
                    stretch.contig,
                    start,
                    end,
                    site,
                    target,
                    float(scores[i]),
                    window.methylated.sum(axis=0),
                    window.depth.sum(axis=0),
                )
            )
        best = [
            sorted(own, key=lambda marker: (-marker.score, marker.contig, marker.site))[: options.top]
            for own in best
        ]
    chosen: dict[tuple[str, int], list[Marker]] = {}
    for marker in (marker for own in best for marker in own):
        chosen.setdefault((marker.contig, marker.site), []).append(marker)
    return [markers[0] for markers in chosen.values() if len(markers) == 1]
