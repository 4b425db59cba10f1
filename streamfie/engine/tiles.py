"""Cut a fit into tiles, which stay on the workers.

A block is the unit of summing and depends only on the data. A tile is a run of blocks and is the
unit of scheduling. So neither the workers nor the memory budget can change a result.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfie.core.ragged import run_edges
from streamfie.models.base import Block, Model
from streamfie.models.learning import LearningModel
from streamfie.quality.marker_sums import MarkerSums
from streamfie.store import Stored

# Of the memory that a worker has to work in. The allocator keeps some of the rest.
RESIDENT_SHARE = 0.6
TILES_PER_WORKER = 2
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


def workers_needed(spans: Sequence[Span], memory: int) -> int:
    """To keep all these blocks in memory."""
    return math.ceil(sum(span.nbytes for span in spans) / (RESIDENT_SHARE * memory))


def plan_tiles(samples: Sequence[Stored], spans: Sequence[Span], count: int, memory: int) -> list[TilePlan]:
    """Tiles of about equal size, of which as many are resident as the budget allows."""
    budget = RESIDENT_SHARE * memory * count
    ends = np.cumsum([span.nbytes for span in spans])
    n_resident = int(np.searchsorted(ends, budget, side="right"))
    n_tiles = 1 if count == 1 else TILES_PER_WORKER * count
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


class Portion:
    """A model on its way to the worker of one tile. Only that tile's rows of its large tables are sent."""

    def __init__(self, model: Model, plan: TilePlan) -> None:
        self.model = model
        self.regions = slice(plan.spans[0].first_region, plan.spans[-1].stop_region)

    def __reduce__(self) -> tuple[Any, ...]:
        bare = copy.copy(self.model)
        rows = dict.fromkeys(bare.by_region, self.regions)
        for name in bare.by_locus:
            rows[name] = slice(*bare.loci.offsets[[self.regions.start, self.regions.stop]])
        tables = {name: vars(bare).pop(name) for name in rows}
        return _arrived, (
            bare,
            {name: (len(table), rows[name], table[rows[name]]) for name, table in tables.items()},
        )


def _arrived(model: Model, tables: dict[str, tuple[int, slice, np.ndarray]]) -> Model:
    """The tables keep their shape, so that rows keep their numbers. Zeros that are never touched take no memory."""
    for name, (length, rows, values) in tables.items():
        table = np.zeros((length, *values.shape[1:]), values.dtype)
        table[rows] = values
        setattr(model, name, table)
    return model
