"""Leave donors out, mix their real fragments, and fit the mixtures under an atlas of the other donors."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamfie import models
from streamfie.atlas import Atlas, Counts, States
from streamfie.atlas.rates import ratio
from streamfie.core.fragments import READS, SITE_COUNTS, Fragments
from streamfie.core.ragged import row_sums, run_edges
from streamfie.core.regions import Regions
from streamfie.engine.cluster import Workers
from streamfie.engine.donor_atlas import pool_donors
from streamfie.engine.donor_errors import DonorErrors
from streamfie.engine.donor_samples import DonorSamples
from streamfie.engine.estimate import estimate_each
from streamfie.engine.fitting import Fitting
from streamfie.engine.outcome import Estimate
from streamfie.options import BuildOptions, FitOptions
from streamfie.readers.pieces import collapse
from streamfie.simulation.spikes import MAIN_TYPES, Pool, draw_shares
from streamfie.store import Stored
from streamfie.store.memory import held

MOST_FOLDS = 10
# A task's mixtures take this much of a worker's memory. The rest is for the atlas, and for the one being fitted.
SHARE_FOR_MIXTURES = 0.1
BYTES_PER_ROW = 28
BYTES_PER_SITE = 5


@dataclass(frozen=True)
class Setting:
    markers: int
    depth: float  # calls for each CpG, or for each window of summed counts
    mixtures: int


@dataclass(frozen=True)
class Design:
    settings: list[Setting]  # the first is the main one, and only there are the models compared
    models: list[str | None]
    is_background: np.ndarray  # by cell type
    seed: int


@dataclass(frozen=True)
class Trial:
    """One mixture under one model."""

    setting: int
    truth: np.ndarray
    estimate: Estimate


@dataclass(frozen=True)
class _Recipe:
    setting: int
    shares: np.ndarray
    choices: np.ndarray  # which of each type's left-out donors
    seed: int


@dataclass(frozen=True)
class _Fold:
    """All that a worker needs to make and fit any of one fold's mixtures."""

    left_out: list[list[Stored]]  # by cell type
    fittings: list[Fitting]
    regions: Regions  # in the units of the sites
    ranks: np.ndarray  # of the markers, from 0 for the first that a smaller panel would keep
    settings: list[Setting]
    profile: np.ndarray  # each marker's fragments, or calls, at a depth of 1
    kind: str
    coordinates: str


def depth_of(donor: Stored) -> float:
    """Its calls for each CpG that it knows."""
    calls = 0.0
    cpgs = 0
    for rows in donor.row_groups():
        calls += rows.counts @ rows.lengths
        cpgs += len(rows.known_sites().sites)
    return calls / cpgs


def try_folds(donors: DonorSamples, markers: Regions, design: Design, workers: Workers) -> list[Trial]:
    errors = DonorErrors.measure(donors, markers, workers)
    folds = list(_left_out(donors))
    needs_published = any(name and models.model_named(name).needs is not Counts for name in design.models)
    trials: list[Trial] = []
    for number, left_out in enumerate(folds):
        absent = list(itertools.chain(*left_out))
        atlas = pool_donors(
            donors.without(absent), markers, workers, BuildOptions() if needs_published else None
        )
        if errors:  # the intervals must not know how these very donors differ
            atlas = replace(atlas, donors=errors.leaks(without={own.receipt.sample for own in absent}))
        fold = _fold(atlas, left_out, design, kind_of_mixtures(donors))
        recipes = list(_recipes(fold, design, len(folds), np.random.default_rng([design.seed, number])))
        label = f"Fold {number + 1} of {len(folds)}"
        beside = fold.fittings[0].make_room(workers, absent)
        batches = _batches(recipes, fold, beside)
        trials += itertools.chain(*beside.all(_try, batches, fold, beside.memory, label=label, unit="batch"))
    return trials


def kind_of_mixtures(donors: DonorSamples) -> str:
    return READS if all(stored.receipt.kind == READS for stored in donors.each) else SITE_COUNTS


def _left_out(donors: DonorSamples) -> Iterator[list[list[Stored]]]:
    """Every fold leaves out a donor of each type that has two, so a type with few has its donors used again."""
    n_folds = min(max(map(len, donors.by_type.values())), MOST_FOLDS)
    for fold in range(n_folds):
        yield [own[fold % len(own) :: n_folds] if len(own) > 1 else [] for own in donors.by_type.values()]


def _fold(atlas: Atlas, left_out: list[list[Stored]], design: Design, kind: str) -> _Fold:
    bound = (atlas, atlas.markers, atlas.coordinates)
    fittings = []
    for name in design.models:
        options = FitOptions(model=name)
        model = models.choose(name, atlas, kind == READS, joint=False)(*bound, options)
        fittings.append(Fitting.of(model, *bound, options))
    return _Fold(
        left_out=left_out,
        fittings=fittings,
        regions=atlas.markers.measured_in(atlas.coordinates),
        ranks=_ranks(fittings[0].expected.distinctness),
        settings=design.settings,
        profile=_profile(atlas, kind),
        kind=kind,
        coordinates=atlas.coordinates,
    )


def _profile(atlas: Atlas, kind: str) -> np.ndarray:
    counts = atlas.part(Counts)
    rows, n_loci = counts.rows_by_region(atlas.markers, atlas.coordinates)
    calls = row_sums(counts.depth.sum(axis=1)[rows], n_loci)
    sizes = atlas.part(States).fragments.sum(axis=(1, 2)) if kind == READS else calls
    return sizes * len(rows) / calls.sum()


def _ranks(distinctness: np.ndarray) -> np.ndarray:
    """A smaller panel keeps the same share of each type's markers: those at which it stands out most."""
    targets = distinctness.argmax(axis=1)
    order = np.lexsort((-distinctness.max(axis=1), targets))
    places = np.empty(len(order))
    for first, stop in run_edges(targets[order]):
        places[order[first:stop]] = np.arange(stop - first) / (stop - first)
    return np.argsort(np.argsort(places, kind="stable"))


def _recipes(fold: _Fold, design: Design, n_folds: int, random: np.random.Generator) -> Iterator[_Recipe]:
    n_donors = np.array(list(map(len, fold.left_out)))
    for number, setting in enumerate(design.settings):
        informative = setting.depth * fold.fittings[0].expected.distinctness[
            fold.ranks < setting.markers
        ].sum(axis=0)
        for _ in range(-(-setting.mixtures // n_folds)):
            shares = draw_shares(informative, design.is_background & (n_donors > 0), n_donors > 0, random)
            yield _Recipe(
                number, shares, random.integers(np.maximum(n_donors, 1)), int(random.integers(2**63))
            )


def _batches(recipes: list[_Recipe], fold: _Fold, workers: Workers) -> list[list[_Recipe]]:
    """A task reads each donor once for all its mixtures, so it takes as many as its memory allows."""
    donors = list(itertools.chain(*fold.left_out))
    rows, sites = np.max([np.sum(own.receipt.row_groups, axis=0)[2:] for own in donors], axis=0)
    usual = BYTES_PER_ROW * rows + BYTES_PER_SITE * sites
    main = fold.settings[0]
    sizes = np.array(
        [
            usual * setting.markers / main.markers * min(max(setting.depth / main.depth, 1), 2 * MAIN_TYPES)
            for setting in (fold.settings[recipe.setting] for recipe in recipes)
        ]
    )
    room = min(SHARE_FOR_MIXTURES * workers.memory, sizes.sum() / workers.count + 1)
    return [recipes[first:stop] for first, stop in run_edges((np.cumsum(sizes) - sizes) // room)]


def _try(recipes: Sequence[_Recipe], fold: _Fold, memory: int) -> list[Trial]:
    drawn: list[dict[int, Fragments]] = [{} for _ in recipes]
    for cell_type, own in enumerate(fold.left_out):
        for choice, donor in enumerate(own):
            users = [
                (recipe, parts)
                for recipe, parts in zip(recipes, drawn, strict=True)
                if recipe.shares[cell_type] and recipe.choices[cell_type] == choice
            ]
            if users:
                _draw(donor, cell_type, users, fold)
    trials: list[Trial] = []
    for recipe, parts in zip(recipes, drawn, strict=True):
        trials += _fit(recipe, parts, fold, memory)
        parts.clear()
    return trials


def _draw(
    donor: Stored, cell_type: int, users: list[tuple[_Recipe, dict[int, Fragments]]], fold: _Fold
) -> None:
    """Libraries cover the markers unevenly, and a real sample is one library. So each marker is drawn on its own."""
    rows = donor.between(0, len(fold.regions))
    pool = Pool.of(rows, len(fold.regions))
    own = np.bincount(rows.groups, _sizes(rows, fold.kind), len(fold.regions))
    for recipe, parts in users:
        setting = fold.settings[recipe.setting]
        wanted = recipe.shares[cell_type] * setting.depth * fold.profile * (fold.ranks < setting.markers)
        times = np.nan_to_num(ratio(wanted, own))
        parts[cell_type] = pool.draw(times, np.random.default_rng([recipe.seed, cell_type]))


def _sizes(rows: Fragments, kind: str) -> np.ndarray:
    """A share is one of fragments among reads, and of calls among counts."""
    return rows.counts if kind == READS else rows.counts * rows.lengths


def _fit(recipe: _Recipe, parts: dict[int, Fragments], fold: _Fold, memory: int) -> Iterator[Trial]:
    sizes = np.zeros(len(fold.left_out))
    for cell_type, rows in parts.items():
        sizes[cell_type] = _sizes(rows, fold.kind).sum()
    if not sizes.any():
        return
    rows = collapse(Fragments.concat(list(parts.values())), fold.regions)
    mixture = held("mixture", rows, fold.kind, fold.coordinates)
    for fitting in fold.fittings[: 1 if recipe.setting else None]:
        (estimate,) = estimate_each([mixture], fitting, Workers.alone(memory))
        yield Trial(recipe.setting, sizes / sizes.sum(), replace(estimate, model=fitting.model.name))
