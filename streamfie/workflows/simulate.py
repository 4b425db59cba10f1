"""Simulate a cohort: indexed epireads, with their atlas, sheet and truth."""

from typing import Any

import numpy as np

from streamfie import cluster, files, tables
from streamfie.atlas import export
from streamfie.errors import StreamfieError
from streamfie.options import Compute, SimulationOptions
from streamfie.progress import track
from streamfie.regions import LOW_BITS
from streamfie.simulation.epireads import write_epireads
from streamfie.simulation.world import World


def simulate(
    out: files.PathLike,
    options: SimulationOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> None:
    """Write samples.tsv, reads/, regions.bed, cpgs.bed, atlas.tsv and truth.tsv into the folder `out`."""
    folder, world = files.absolute(out), World(options or SimulationOptions())
    names = {number: f"sample{number + 1}" for number in range(world.options.samples)}
    truth = {}
    with cluster.connect(compute or Compute(), client) as workers:
        drawn = workers.each(_write_sample, list(names.items()), world, folder)
        for (number, name), outcome in track(drawn, len(names), "Simulating"):
            if isinstance(outcome, cluster.Failure):
                raise StreamfieError(f"{name}: {outcome.message}")
            truth[number] = outcome.tolist()
    atlas, sites = world.atlas(), world.keys & LOW_BITS
    assert atlas.counts is not None
    shares = (
        (name, *pair)
        for number, name in names.items()
        for pair in zip(world.cell_types, truth[number], strict=True)
    )
    written = {
        "regions.bed": export.bed(world.markers, [world.cell_types[target] for target in world.targets]),
        "cpgs.bed": tables.exact_rows([np.array(world.markers.contigs)[world.keys >> 32], sites, sites + 1]),
        "atlas.tsv": export.counts_table(atlas.cell_types, atlas.counts),
        "truth.tsv": tables.to_tsv(["sample", "cell_type", "proportion"], shares),
        "samples.tsv": tables.to_tsv(
            ["sample", "path"], ((name, _reads_path(name)) for name in names.values())
        ),
    }
    for name, data in written.items():
        files.write_bytes(files.join(folder, name), data)


def _reads_path(sample: str) -> str:
    return f"reads/{sample}.epiread.gz"


def _write_sample(sample: tuple[int, str], world: World, folder: str) -> np.ndarray:
    number, name = sample
    random = np.random.default_rng([world.options.seed, 2, number])
    proportions = world.proportions(random)
    path = files.join(folder, _reads_path(name))
    write_epireads(path, world.reads(proportions, random), world.markers.contigs, world.cell_types)
    return proportions
