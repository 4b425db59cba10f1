"""In-silico mixtures of real fragments whose cell type is known."""

import pickle
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path

import numpy as np

from streamfie.core.fragments import MISSING, READS, Fragments
from streamfie.core.ragged import pack
from streamfie.core.regions import POSITIONS, Regions
from streamfie.errors import InputError
from streamfie.io import files
from streamfie.io.progress import log, track
from streamfie.options import USUAL_MEMORY, ReadOptions
from streamfie.readers import recognise
from streamfie.readers.cohort import Sample
from streamfie.readers.pieces import Clipper
from streamfie.readers.sample import read_sample
from streamfie.readers.source import Head, ReadNames, Source
from streamfie.simulation.epireads import reads_name, write_epireads, write_pat
from streamfie.simulation.world import Reads


@dataclass(frozen=True)
class _OnDisk(Mapping[str, Fragments]):
    """So that memory holds one cell type's fragments at a time."""

    paths: dict[str, Path]

    def __getitem__(self, cell_type: str) -> Fragments:
        with self.paths[cell_type].open("rb") as file:
            return pickle.load(file)

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)


@dataclass(frozen=True)
class Pools:
    """Each cell type's fragments on the regions, by contig."""

    regions: Regions  # in the units of the sites
    fragments: Mapping[str, Fragments]
    coordinates: str = POSITIONS

    def sizes(self) -> np.ndarray:
        return np.array([rows.counts.sum() for rows in self.fragments.values()])

    @cached_property
    def depths(self) -> np.ndarray:
        """Mean calls for each CpG that any pool shows."""
        sites = (pack(rows.per_call(rows.groups), rows.sites) for rows in self.fragments.values())
        n_cpgs = self.regions.covers(reduce(np.union1d, sites)).sum()
        calls = (Clipper(self.regions).clip(rows)[0] for rows in self.fragments.values())
        return np.array([rows.per_row(rows.calls != MISSING) @ rows.counts for rows in calls]) / n_cpgs

    def draw(self, wanted: np.ndarray, random: np.random.Generator) -> Reads:
        """So many fragments of each type. None is drawn twice unless its pool runs out."""
        parts = []
        origins = []
        for origin, (rows, size) in enumerate(zip(self.fragments.values(), wanted.tolist(), strict=True)):
            copies = np.repeat(np.arange(len(rows)), rows.counts.astype(np.int64))
            rounds, rest = divmod(size, len(copies))
            chosen = np.concatenate([np.tile(copies, rounds), random.choice(copies, rest, replace=False)])
            parts.append(rows.take(chosen))
            origins.append(np.full(size, origin))
        drawn = Fragments.concat(parts)
        order = np.argsort(pack(drawn.groups, drawn.sites[drawn.offsets[:-1]]), kind="stable")
        return Reads(replace(drawn.take(order), counts=np.ones(len(order))), np.concatenate(origins)[order])


def labelled_pools(path: str, regions: Regions, options: ReadOptions) -> Pools:
    """From merged epireads whose column 11 is the origin. Nothing but mixing reads that column."""
    head = Head(path)
    labels = ReadNames(column=10)
    entry = recognise(head, options.format)
    if not entry.name.startswith("old_epiread") or len(head.rows[0]) < 11:
        raise InputError(
            f"{path}: a labelled file holds merged epireads with the cell type in column 11. "
            "For pure samples, use --samples."
        )
    rows = Fragments.concat(list(entry.read(Source(head, "", regions, options, names=labels))))
    rows = rows.take(rows.per_row(regions.covers(pack(rows.per_call(rows.groups), rows.sites))) > 0)
    names = np.array([labels.name(key) for key in rows.mates.tolist()])
    rows = replace(rows, mates=np.zeros(len(rows), np.uint64))
    return Pools(regions, {name: rows.take(names == name) for name in sorted(set(names.tolist()))})


def pure_pools(
    cohort: list[Sample], regions: Regions, options: ReadOptions, coordinates: str, scratch: str, threads: int
) -> Pools:
    """Fragments are clipped to the regions, as an ingest would. The pools last as long as the folder `scratch`."""
    measured = regions.measured_in(coordinates)
    merged = measured.take(measured.end > measured.start).merged()
    if coordinates != POSITIONS:
        merged = replace(merged, start_cpg=merged.start, end_cpg=merged.end)
    cell_types = dict.fromkeys(sample.metadata["cell_type"] for sample in cohort)
    paths = {name: Path(scratch, str(number)) for number, name in enumerate(cell_types)}

    def write(cell_type: str) -> None:
        donors = [sample for sample in cohort if sample.metadata["cell_type"] == cell_type]
        rows = Fragments.concat([_fragments_of(donor, merged, options, coordinates) for donor in donors])
        with paths[cell_type].open("wb") as file:
            pickle.dump(rows, file, pickle.HIGHEST_PROTOCOL)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(write, paths))
    return Pools(measured, _OnDisk(paths), coordinates)


def _fragments_of(sample: Sample, regions: Regions, options: ReadOptions, coordinates: str) -> Fragments:
    reading = read_sample(sample, regions, options, USUAL_MEMORY)
    if reading.kind != READS:
        raise InputError(f"{sample.name}: mixing needs reads, and it holds counts. Leave it out.")
    if reading.coordinates != coordinates:
        raise InputError(
            f"{sample.name} has positions, and the pat files beside it have none. Give their --cpgs."
        )
    rows = Fragments.concat(list(reading.batches))
    rows = rows.take(rows.counts > 0)
    return replace(rows, groups=regions.contig[rows.groups].astype(np.int32), mates=np.zeros_like(rows.mates))


def write_mixtures(
    scratch: str,
    wanted: dict[str, np.ndarray],
    pools: Pools,
    depth: float | None,
    random: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Returns the shares that were drawn."""
    sizes = pools.sizes()
    truth = {}
    repeats = 0
    for name, shares in track(wanted.items(), len(wanted), "Mixing"):
        most = (sizes[shares > 0] / shares[shares > 0]).min()
        total = depth * sizes.sum() / pools.depths.sum() if depth else most
        counts = np.floor(shares * total + 1e-6).astype(np.int64)
        repeats = repeats + (total > most)
        if not counts.any():
            raise InputError(f"{name} would hold no fragment. Raise --depth.")
        path = files.join(scratch, reads_name(name, pools.coordinates))
        reads = pools.draw(counts, random)
        if pools.coordinates == POSITIONS:
            write_epireads(path, [reads], pools.regions.contigs, list(pools.fragments))
        else:
            write_pat(path, reads.fragments, pools.regions.contigs)
        truth[name] = counts / counts.sum()
    if repeats:
        log.warning("%d mixtures are deeper than their sources, so they repeat fragments", repeats)
    return truth
