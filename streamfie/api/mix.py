"""Write in-silico mixtures of labelled or pure samples, with their truth."""

from dataclasses import replace

import numpy as np

from streamfie.api.evaluate import read_truth
from streamfie.atlas.loading import read_regions
from streamfie.core.fragments import READS, Fragments
from streamfie.core.regions import POSITIONS, Regions
from streamfie.engine.reading import checked
from streamfie.errors import InputError, UsageError, unknown_name
from streamfie.io import files, owners
from streamfie.io.progress import log, track
from streamfie.options import Compute, MixOptions, ReadOptions
from streamfie.readers.sample import read_sample
from streamfie.readers.sheet import read_sheet
from streamfie.simulation.epireads import CohortFolder, reads_name, write_epireads
from streamfie.simulation.mixing import Pools, labelled_pools
from streamfie.simulation.world import draw_proportions


def mix(
    *,
    regions: files.PathLike,
    out: files.PathLike,
    labelled: files.PathLike | None = None,
    samples: files.PathLike | None = None,
    proportions: files.PathLike | None = None,
    options: MixOptions | None = None,
    reading: ReadOptions | None = None,
) -> None:
    """Write samples.tsv, reads/ and truth.tsv into the folder `out`. The truth is the share of fragments drawn."""
    if (labelled is None) == (samples is None):
        raise UsageError("Give the fragments to mix as either --labelled or --samples.")
    markers, out, options = read_regions(regions), files.absolute(out), options or MixOptions()
    reading, random = checked(reading or ReadOptions(), markers), np.random.default_rng(options.seed)
    sources = (
        [path for sample in read_sheet(files.absolute(samples)) for path in sample.paths] if samples else []
    )
    inputs = (regions, labelled, samples, proportions, *sources)
    given = read_truth(files.absolute(proportions)) if proportions else {}
    given = {name or "mixture": shares for name, shares in given.items()}
    mixtures = list(given) or [f"mixture{number + 1}" for number in range(options.mixtures)]
    target = CohortFolder.claim(out, mixtures, (), inputs)
    pools = (
        labelled_pools(files.absolute(labelled), markers, reading)
        if labelled
        else _pure_pools(samples or "", markers, reading)
    )
    names = list(pools.fragments)
    if len(names) < 2:
        raise InputError(
            "Fewer than two cell types have fragments on the regions. Check the inputs and the regions."
        )
    # Drawn even if unused, so that a seed gives the same fragments either way.
    drawn = [draw_proportions(options.mixture, len(names), random) for _ in range(options.mixtures)]
    shares = [_in_order(own, names) for own in given.values()] or drawn
    with owners.scratch_in(out) as scratch:
        truth = _write_mixtures(
            scratch, dict(zip(mixtures, shares, strict=True)), pools, options.depth, random
        )
        target.publish(scratch, truth, names, {})


def _write_mixtures(
    scratch: str,
    wanted: dict[str, np.ndarray],
    pools: Pools,
    depth: float | None,
    random: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Returns the shares that were drawn."""
    sizes, truth, repeats = pools.sizes(), {}, 0
    for name, shares in track(wanted.items(), len(wanted), "Mixing"):
        most = (sizes[shares > 0] / shares[shares > 0]).min()
        total = depth * sizes.sum() / pools.depths.sum() if depth else most
        counts, repeats = np.floor(shares * total + 1e-6).astype(np.int64), repeats + (total > most)
        if not counts.any():
            raise InputError(f"{name} would hold no fragment. Raise --depth.")
        path = files.join(scratch, reads_name(name))
        write_epireads(path, [pools.draw(counts, random)], pools.regions.contigs, list(pools.fragments))
        truth[name] = counts / counts.sum()
    if repeats:
        log.warning("%d mixtures are deeper than their sources, so they repeat fragments", repeats)
    return truth


def _in_order(shares: dict[str, float], names: list[str]) -> np.ndarray:
    for name in shares.keys() - set(names):
        raise unknown_name("cell type", name, names)
    return np.array([shares.get(name, 0) for name in names]) / sum(shares.values())


def _pure_pools(sheet: files.PathLike, regions: Regions, options: ReadOptions) -> Pools:
    """Fragments are clipped to the regions, as an ingest would."""
    merged = regions.merged()
    pools: dict[str, list[Fragments]] = {}
    for sample in read_sheet(files.absolute(sheet), required=("cell_type",)):
        reading = read_sample(sample, merged, options, Compute().memory_bytes)
        if reading.kind != READS or reading.coordinates != POSITIONS:
            raise InputError(
                f"{sample.name}: mixing needs reads with positions. Leave out counts, and give pat files their --cpgs."
            )
        rows = Fragments.concat(list(reading.batches))
        rows = replace(rows, groups=merged.contig[rows.groups].astype(np.int32), mates=rows.mates * 0).take(
            rows.counts > 0
        )
        pools.setdefault(sample.metadata["cell_type"], []).append(rows)
    return Pools(regions, {name: Fragments.concat(parts) for name, parts in pools.items()})
