"""Write in-silico mixtures of labelled or pure samples, with their truth."""

import tempfile

import numpy as np

from streamfie.atlas.loading import read_regions
from streamfie.core.regions import CPG_INDICES, POSITIONS
from streamfie.engine.cluster.budget import local_size
from streamfie.engine.reading import checked
from streamfie.errors import InputError, UsageError, unknown_name
from streamfie.io import files, owners
from streamfie.options import Compute, MixOptions, ReadOptions
from streamfie.readers.cohort import read_sheet
from streamfie.readers.sample import are_by_index
from streamfie.readers.sheet import Sheet, SheetLike
from streamfie.readers.truth import read_truth
from streamfie.simulation.epireads import CohortFolder
from streamfie.simulation.mixing import labelled_pools, pure_pools, write_mixtures
from streamfie.simulation.world import draw_proportions


def mix(
    *,
    regions: files.PathLike,
    out: files.PathLike,
    labelled: files.PathLike | None = None,
    samples: SheetLike | None = None,
    proportions: files.PathLike | None = None,
    options: MixOptions | None = None,
    reading: ReadOptions | None = None,
) -> None:
    """Write samples.tsv, reads/ and truth.tsv into the folder `out`. The truth is the share of fragments drawn."""
    if (labelled is None) == (samples is None):
        raise UsageError("Give the fragments to mix as either --labelled or --samples.")
    markers = read_regions(regions)
    out = files.absolute(out)
    options = options or MixOptions()
    reading = checked(reading or ReadOptions(), markers)
    random = np.random.default_rng(options.seed)
    sheet = None if samples is None else Sheet.of(samples)
    cohort = read_sheet(sheet, required=("cell_type",)) if sheet else []
    sources = [path for sample in cohort for path in sample.paths]
    inputs = (regions, labelled, sheet.path if sheet else None, proportions, *sources)
    given = read_truth(files.absolute(proportions)) if proportions else {}
    given = {name or "mixture": shares for name, shares in given.items()}
    mixtures = list(given) or [f"mixture{number + 1}" for number in range(options.mixtures)]
    coordinates = CPG_INDICES if are_by_index(cohort, markers, reading) else POSITIONS
    target = CohortFolder.claim(out, mixtures, (), inputs, coordinates)
    threads, _ = local_size(Compute())
    with tempfile.TemporaryDirectory(prefix="streamfie-") as spilled:
        pools = (
            labelled_pools(files.absolute(labelled), markers, reading)
            if labelled
            else pure_pools(cohort, markers, reading, coordinates, spilled, threads)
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
            truth = write_mixtures(
                scratch, dict(zip(mixtures, shares, strict=True)), pools, options.depth, random
            )
            target.publish(scratch, truth, names, {})


def _in_order(shares: dict[str, float], names: list[str]) -> np.ndarray:
    for name in shares.keys() - set(names):
        raise unknown_name("cell type", name, names)
    return np.array([shares.get(name, 0) for name in names]) / sum(shares.values())
