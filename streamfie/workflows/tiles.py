"""Cut a fit into tiles, keep them on the workers, and sum their statistics in a fixed order.

A block is the unit of summing and depends only on the data. A tile is a run of blocks and is the
unit of scheduling. So neither the workers nor the memory budget can change a result.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamfie.cluster import Handle, Workers
from streamfie.models.base import Block, Model, Statistics
from streamfie.models.solver import Move
from streamfie.store import Stored

# The rest of a worker's memory goes to the libraries, the atlas and the block in hand.
RESIDENT_SHARE = 0.3
TILES_PER_WORKER = 4


@dataclass(frozen=True)
class Span:
    """The regions of one block."""

    first_region: int
    stop_region: int
    nbytes: int
    row_group: int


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
        self.plan, self.model = plan, model
        self.resident = list(self._load()) if plan.is_resident else None

    def __sizeof__(self) -> int:
        """Tells Dask to send tasks to the tile, and not the tile to the tasks."""
        return sum(span.nbytes for span in self.plan.spans) if self.resident else 1000

    def blocks(self) -> Iterator[Block]:
        return iter(self.resident or self._load())

    def _load(self) -> Iterator[Block]:
        (sample,), spans = self.plan.samples, self.plan.spans
        for span, rows in zip(spans, sample.row_groups([span.row_group for span in spans]), strict=True):
            yield self.model.block([rows], span.first_region, span.stop_region)


def e_step(tile: Tile, move: Move) -> list[Statistics]:
    return [block.statistics(move.proportions, None, move.curvature) for block in tile.blocks()]


class TiledProblem:
    def __init__(self, workers: Workers, plans: Sequence[TilePlan], model: Handle) -> None:
        self.workers = workers
        self.tiles = workers.start(Tile, plans, [model] * len(plans))

    def evaluate(self, move: Move) -> Statistics:
        tiles = self.workers.gather(self.workers.start(e_step, self.tiles, [move] * len(self.tiles)))
        return functools.reduce(operator.add, (block for tile in tiles for block in tile))
