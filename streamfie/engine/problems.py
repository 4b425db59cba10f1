"""A fit as the solver sees it: tiles on the workers, whose statistics are summed in a fixed order.

The tiles follow the workers. They are laid again when many have come or gone, or one is stuck.
"""

import copy
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from streamfie.engine.cluster import Handle, StuckWorkerError, Workers
from streamfie.engine.tiles import Portion, Span, Tile, plan_tiles
from streamfie.io.progress import log
from streamfie.models.base import Influence, Model, Statistics
from streamfie.models.learning import LearningBlock, Rates
from streamfie.models.solver import Move
from streamfie.quality.marker_sums import MarkerSums
from streamfie.store import Stored

# Laying tiles reads their rows again, so it waits until the workers have changed by this factor.
CHANGE_WORTH_FOLLOWING = 1.3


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
    def __init__(
        self,
        workers: Workers,
        samples: Sequence[Stored],
        spans: Sequence[Span],
        model: Model,
        sharing: int = 1,
    ) -> None:
        """sharing: how many problems use the workers at once."""
        self.workers = workers
        self.samples = samples
        self.spans = spans
        self.model = model
        self.sharing = sharing
        self._lay_tiles()

    @property
    def _count(self) -> int:
        return min(max(self.workers.count // self.sharing, 1), len(self.spans))

    def _lay_tiles(self) -> None:
        self.laid_for = self._count
        self.lost = self.workers.lost
        self.plans = plan_tiles(self.samples, self.spans, self.laid_for, self.workers.memory)
        models = [
            Portion(self.model, plan) if self.workers.are_elsewhere else self.model for plan in self.plans
        ]
        self.tiles = self.workers.start(Tile, self.plans, models)

    def _follow_workers(self) -> None:
        self._lay_tiles()

    def _by_block(self, start: Callable[[], list[Handle]]) -> list[Any]:
        """start: begins a task for each tile, which gives a value for each of its blocks."""
        while True:
            if self.workers.lost - self.lost:
                self._lay_tiles()
            try:
                return [block for tile in self.workers.gather(start()) for block in tile]
            except StuckWorkerError as error:
                log.warning("%s Its tiles go to the other workers.", error)
                self._lay_tiles()

    def _on_each_block(self, function: Callable[..., list[Any]], *shared: Any) -> list[Any]:
        return self._by_block(lambda: self._start(function, *shared))

    def _start(self, function: Callable[..., Any], *shared: Any) -> list[Handle]:
        return self.workers.start(function, self.tiles, *([value] * len(self.tiles) for value in shared))

    def evaluate(self, move: Move) -> Statistics:
        change = self._count / self.laid_for
        if max(change, 1 / change) >= CHANGE_WORTH_FOLLOWING:
            self._follow_workers()
        return _total(self._statistics(move))

    def _statistics(self, move: Move) -> list[Statistics]:
        return self._on_each_block(e_step, move)

    def accept(self) -> None:
        pass

    def influence(self, proportions: np.ndarray, directions: np.ndarray) -> Influence:
        return _total(self._on_each_block(_influence, proportions, directions))

    def marker_sums(self) -> MarkerSums:
        return MarkerSums.concat(self._on_each_block(_marker_sums))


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


def _statistics_of(shard: Shard) -> list[Statistics]:
    return shard.statistics


def _rates_of(shard: Shard) -> list[Rates]:
    return shard.rates


def _fitted_counts(tile: Tile, shard: Shard, proportions: np.ndarray) -> list[np.ndarray]:
    blocks = zip(_learning_blocks(tile), shard.rates, strict=True)
    return [block.fitted_counts(proportions, rates.present) for block, rates in blocks]


class LearningProblem(TiledProblem):
    """Tiles that each own the atlas rates of their regions.

    It keeps the rates that it last gathered and the moves since, from which new tiles can catch up.
    """

    gathered: list[Rates] | None = None
    moves: tuple[Move, ...] = ()

    def _lay_tiles(self) -> None:
        super()._lay_tiles()
        self._catch_up()

    def _catch_up(self) -> None:
        self.shards: list[Handle] = [None] * len(self.tiles)
        if self.gathered:
            edges = itertools.pairwise(np.cumsum([0, *(len(plan.spans) for plan in self.plans)]))
            self.shards = [self.workers.share(Shard(self.gathered[first:stop], [])) for first, stop in edges]
        for move in self.moves:
            self.shards = self._advanced(move)

    def _advanced(self, move: Move) -> list[Handle]:
        return self.workers.start(advance, self.tiles, self.shards, [move] * len(self.tiles))

    def _follow_workers(self) -> None:
        if self.moves:
            self.gathered = self.rates()
            self.moves = ()
        self._lay_tiles()

    def restarted(self) -> "LearningProblem":
        """The same tiles, back at the atlas's own rates."""
        fresh = copy.copy(self)
        fresh.restore(None)
        return fresh

    def _statistics(self, move: Move) -> list[Statistics]:
        def start() -> list[Handle]:
            self.trial = move, self._advanced(move)
            return self.workers.start(_statistics_of, self.trial[1])

        return self._by_block(start)

    def accept(self) -> None:
        move, self.shards = self.trial
        self.moves += (move,)

    def rates(self) -> list[Rates]:
        """Every block's, in order."""
        return self._by_block(lambda: self.workers.start(_rates_of, self.shards))

    def restore(self, rates: list[Rates] | None) -> None:
        self.gathered = rates
        self.moves = ()
        self._catch_up()

    def fitted_counts(self, proportions: np.ndarray) -> np.ndarray:
        """The re-estimated atlas: methylated counts over depths, each (sites, cell types)."""

        def start() -> list[Handle]:
            return self.workers.start(
                _fitted_counts, self.tiles, self.shards, [proportions] * len(self.tiles)
            )

        return np.concatenate(self._by_block(start), axis=1)
