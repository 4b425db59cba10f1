"""Cut a fit into tiles, keep them on the workers, and sum their statistics in a fixed order.

A block is the unit of summing and depends only on the data. A tile is a run of blocks and is the
unit of scheduling. So neither the workers nor the memory budget can change a result.
"""

import copy
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from streamfie.core.ragged import run_edges
from streamfie.engine.cluster import Handle, Workers
from streamfie.models.base import Block, Influence, Model, Statistics
from streamfie.models.learning import LearningBlock, LearningModel, Rates
from streamfie.models.solver import Move
from streamfie.quality.marker_sums import MarkerSums
from streamfie.store import Stored

# The rest of a worker's memory goes to the libraries, the atlas and the block in hand.
RESIDENT_SHARE = 0.22
TILES_PER_WORKER = 4
# A joint block's CpGs. Fewer would make its statistics, which are per sample, larger than its data.
JOINT_BLOCK_CPGS = 4096
# The reads of more samples than this get a shorter block, so that it stays the same size.
JOINT_BLOCK_SAMPLES = 100


@dataclass(frozen=True)
class Span:
    """The regions of one block."""

    first_region: int
    stop_region: int
    nbytes: int
    row_group: int | None = None  # where a block is one row group of one sample


@dataclass(frozen=True)
class TilePlan:
    samples: tuple[Stored, ...]
    spans: tuple[Span, ...]
    is_resident: bool  # otherwise its blocks are made again from Parquet in every round


def spans_of(sample: Stored, model: Model) -> list[Span]:
    return [
        Span(first, stop, model.block_bytes(1, rows, sites, first, stop), number)
        for number, (first, stop, rows, sites) in enumerate(sample.receipt.row_groups)
    ]


def joint_spans(samples: Sequence[Stored], model: LearningModel) -> list[Span]:
    """Runs of regions across all samples, so that each block owns its part of the atlas."""
    offsets = model.loci.offsets
    rows, sites = np.sum([group[2:] for sample in samples for group in sample.receipt.row_groups], axis=0)
    size = JOINT_BLOCK_CPGS * (min(1, JOINT_BLOCK_SAMPLES / len(samples)) if model.needs_reads else 1)
    spans = []
    for first, stop in run_edges(offsets[:-1] // size):
        share = (offsets[stop] - offsets[first]) / offsets[-1]
        nbytes = model.block_bytes(len(samples), int(rows * share), int(sites * share), first, stop)
        spans.append(Span(first, stop, nbytes))
    return spans


def fits_one_worker(spans: Sequence[Span], memory: int) -> bool:
    return sum(span.nbytes for span in spans) <= RESIDENT_SHARE * memory


def plan_tiles(samples: Sequence[Stored], spans: Sequence[Span], workers: Workers) -> list[TilePlan]:
    """Tiles of about equal size, of which as many are resident as the budget allows."""
    budget = RESIDENT_SHARE * workers.memory * workers.count
    ends = np.cumsum([span.nbytes for span in spans])
    n_resident = int(np.searchsorted(ends, budget, side="right"))
    n_tiles = 1 if workers.count == 1 else TILES_PER_WORKER * workers.count
    plans = []
    for is_resident, numbers in ((True, range(n_resident)), (False, range(n_resident, len(spans)))):
        runs = [run for run in np.array_split(np.array(numbers), n_tiles) if len(run)]
        plans += [TilePlan(tuple(samples), tuple(spans[i] for i in run), is_resident) for run in runs]
    return plans


class Tile:
    def __init__(self, plan: TilePlan, model: Model) -> None:
        self.plan = plan
        self.model = model
        self.marker_sums: dict[Span, MarkerSums] = {}  # of a lone sample, taken while its rows are at hand
        self.resident = list(self._load()) if plan.is_resident else None

    def __sizeof__(self) -> int:
        """Tells Dask to send tasks to the tile, and not the tile to the tasks."""
        return sum(span.nbytes for span in self.plan.spans) if self.resident else 1000

    def blocks(self) -> Iterator[Block]:
        return iter(self.resident or self._load())

    def _load(self) -> Iterator[Block]:
        samples = self.plan.samples
        spans = self.plan.spans
        row_groups = samples[0].row_groups([span.row_group for span in spans if span.row_group is not None])
        for span in spans:
            regions = span.first_region, span.stop_region
            if span.row_group is None:
                yield self.model.block((sample.between(*regions) for sample in samples), *regions)
                continue
            rows = next(row_groups)
            if span not in self.marker_sums:
                self.marker_sums[span] = MarkerSums.of(rows, self.model.class_rule)
            yield self.model.block([rows], *regions)


def e_step(tile: Tile, move: Move) -> list[Statistics]:
    return [block.statistics(move.proportions, None, move.curvature) for block in tile.blocks()]


def _influence(tile: Tile, proportions: np.ndarray, directions: np.ndarray) -> list[Influence]:
    return [block.influence(proportions, directions) for block in tile.blocks()]


def _marker_sums(tile: Tile) -> list[MarkerSums]:
    if len(tile.marker_sums) < len(tile.plan.spans):
        for _ in tile.blocks():  # it is not resident, and has not been read on this worker
            pass
    return [tile.marker_sums[span] for span in tile.plan.spans]


def _total(terms: list[Any]) -> Any:
    return functools.reduce(operator.add, terms)


class TiledProblem:
    def __init__(self, workers: Workers, plans: Sequence[TilePlan], model: Handle) -> None:
        self.workers = workers
        self.tiles = workers.start(Tile, plans, [model] * len(plans))

    def over_blocks(self, handles: list[Handle]) -> list[Any]:
        return [block for tile in self.workers.gather(handles) for block in tile]

    def on_each_block(self, function: Callable[..., list[Any]], *shared: Any) -> list[Any]:
        """function(tile, *shared) gives a value for each of a tile's blocks."""
        columns = ([value] * len(self.tiles) for value in shared)
        return self.over_blocks(self.workers.start(function, self.tiles, *columns))

    def evaluate(self, move: Move) -> Statistics:
        return _total(self.on_each_block(e_step, move))

    def accept(self) -> None:
        pass

    def influence(self, proportions: np.ndarray, directions: np.ndarray) -> Influence:
        return _total(self.on_each_block(_influence, proportions, directions))

    def marker_sums(self) -> MarkerSums:
        return MarkerSums.concat(self.on_each_block(_marker_sums))


@dataclass(frozen=True)
class Shard:
    """A tile's part of the atlas after a move. It stays on its worker; only the statistics are sent."""

    rates: list[Rates]
    statistics: list[Statistics]


def _learning_blocks(tile: Tile) -> Iterator[LearningBlock]:
    return cast(Iterator[LearningBlock], tile.blocks())


def advance(tile: Tile, shard: Shard | None, move: Move) -> Shard:
    moved = Shard([], [])
    for number, block in enumerate(_learning_blocks(tile)):
        rates = block.moved(shard.rates[number] if shard else None, move)
        moved.rates.append(rates)
        moved.statistics.append(block.statistics(move.proportions, rates.present, move.curvature))
    return moved


def _statistics(shard: Shard) -> list[Statistics]:
    return shard.statistics


def _fitted_counts(tile: Tile, shard: Shard, proportions: np.ndarray) -> list[np.ndarray]:
    blocks = zip(_learning_blocks(tile), shard.rates, strict=True)
    return [block.fitted_counts(proportions, rates.present) for block, rates in blocks]


class LearningProblem(TiledProblem):
    """Tiles that each own the atlas rates of their regions."""

    def __init__(self, workers: Workers, plans: Sequence[TilePlan], model: Handle) -> None:
        super().__init__(workers, plans, model)
        self.shards: list[Handle] = [None] * len(plans)
        self.trial = self.shards
        self.blocks_per_tile = [len(plan.spans) for plan in plans]

    def restarted(self) -> "LearningProblem":
        """The same tiles, back at the atlas's own rates."""
        fresh = copy.copy(self)
        fresh.shards = [None] * len(self.tiles)
        return fresh

    def evaluate(self, move: Move) -> Statistics:
        self.trial = self.workers.start(advance, self.tiles, self.shards, [move] * len(self.tiles))
        return _total(self.over_blocks(self.workers.start(_statistics, self.trial)))

    def accept(self) -> None:
        self.shards = self.trial

    def rates(self) -> list[Rates]:
        """Every block's, in order."""
        return [rates for shard in self.workers.gather(self.shards) for rates in shard.rates]

    def restore(self, rates: list[Rates]) -> None:
        edges = itertools.pairwise(np.cumsum([0, *self.blocks_per_tile]))
        self.shards = self.trial = [self.workers.share(Shard(rates[first:stop], [])) for first, stop in edges]

    def fitted_counts(self, proportions: np.ndarray) -> np.ndarray:
        """The re-estimated atlas: methylated counts over depths, each (sites, cell types)."""
        handles = self.workers.start(_fitted_counts, self.tiles, self.shards, [proportions] * len(self.tiles))
        return np.concatenate(self.over_blocks(handles), axis=1)
