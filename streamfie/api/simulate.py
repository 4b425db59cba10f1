"""Simulate a cohort: indexed epireads, with their atlas, sheet and truth."""

from typing import Any

import numpy as np

from streamfie.atlas.formats import export
from streamfie.core.ragged import LOW_BITS
from streamfie.engine import cluster
from streamfie.errors import StreamfieError
from streamfie.io import files, owners, tsv
from streamfie.io.progress import track
from streamfie.options import Compute, SimulationOptions
from streamfie.simulation.epireads import CohortFolder, reads_name, reads_path, write_epireads
from streamfie.simulation.world import World

# A sample's name, its part of the seed, and its proportions if they are not to be drawn.
Draw = tuple[str, tuple[int, int], np.ndarray | None]


def simulate(
    out: files.PathLike,
    options: SimulationOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> None:
    """Write samples.tsv, reads/, regions.bed, cpgs.bed, atlas.tsv and truth.tsv into the folder `out`."""
    folder = files.absolute(out)
    world = World(options or SimulationOptions())
    n_types = len(world.cell_types)
    options = world.options
    names = {number: f"sample{number + 1}" for number in range(options.samples)}
    donors = [
        (f"{name}_donor{donor + 1}", origin)
        for origin, name in enumerate(world.cell_types)
        for donor in range(options.donors)
    ]
    draws: list[Draw] = [(name, (2, number), None) for number, name in names.items()]
    draws += [(name, (3, number), np.eye(n_types)[origin]) for number, (name, origin) in enumerate(donors)]
    more = ["regions.bed", "cpgs.bed", "atlas.tsv", *["references.tsv"] * bool(donors)]
    target = CohortFolder.claim(folder, (name for name, _, _ in draws), more, ())
    truth = {}
    with cluster.connect(compute or Compute(), client) as workers, owners.scratch_in(folder) as scratch:
        for (name, _, _), outcome in track(
            workers.each(_write_sample, draws, world, scratch), len(draws), "Simulating"
        ):
            if isinstance(outcome, cluster.Failure):
                raise StreamfieError(f"{name}: {outcome.message}")
            truth[name] = outcome
        mixtures = {name: truth[name] for name in names.values()}
        target.publish(scratch, mixtures, world.cell_types, _tables_of(world, donors))


def _tables_of(world: World, donors: list[tuple[str, int]]) -> dict[str, bytes]:
    atlas = world.atlas()
    sites = world.keys & LOW_BITS
    assert atlas.counts is not None
    contents = {
        "regions.bed": export.bed(world.markers, [world.cell_types[target] for target in world.targets]),
        "cpgs.bed": tsv.exact_rows([np.array(world.markers.contigs)[world.keys >> 32], sites, sites + 1]),
        "atlas.tsv": export.counts_table(atlas.cell_types, atlas.counts),
    }
    if donors:
        rows = ((name, reads_path(name), world.cell_types[origin]) for name, origin in donors)
        contents["references.tsv"] = tsv.to_tsv(["sample", "path", "cell_type"], rows)
    return contents


def _write_sample(draw: Draw, world: World, scratch: str) -> np.ndarray:
    name, seed, given = draw
    random = np.random.default_rng([world.options.seed, *seed])
    proportions = world.proportions(random) if given is None else given
    path = files.join(scratch, reads_name(name))
    write_epireads(path, world.reads(proportions, random), world.markers.contigs, world.cell_types)
    return proportions
