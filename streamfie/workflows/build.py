"""Build an atlas that serves every model, from reference samples and regions."""

import itertools
from dataclasses import asdict, fields
from datetime import UTC, datetime
from typing import Any

import numpy as np

from streamfie import cluster, files
from streamfie.atlas import Atlas, Classes, Counts, Epistates
from streamfie.atlas.loading import read_regions
from streamfie.atlas.parquet import write_atlas
from streamfie.errors import StreamfieError
from streamfie.fragments import READS, Fragments
from streamfie.models.references import Summary, summarise
from streamfie.models.uxm import M, U
from streamfie.options import BuildOptions, Compute, ReadOptions
from streamfie.progress import track
from streamfie.regions import Regions, offsets_of
from streamfie.version import __version__
from streamfie.workflows import ingest
from streamfie.workflows.references import References, stored_references

# Memory for each stored site while a run of regions is summarised, copies included.
BYTES_PER_SITE = 150


def build_atlas(
    *,
    samples: files.PathLike,
    regions: files.PathLike,
    out: files.PathLike,
    store: files.PathLike | None = None,
    options: BuildOptions | None = None,
    reading: ReadOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> Atlas:
    """Build an atlas from a sheet with the columns sample, path and cell_type, and save it as `out`.

    References that cannot be read are left out, and listed in the provenance under `failed`.
    """
    markers, out, options = read_regions(regions), files.absolute(out), options or BuildOptions()
    reading = ingest.checked(reading or ReadOptions(), markers)
    with (
        cluster.connect(compute or Compute(), client) as workers,
        stored_references(samples, markers, reading, workers, store, out) as references,
    ):
        summary = _summarise_all(references, markers.measured_in(references.coordinates), options, workers)
    provenance = {
        "version": __version__,
        "built": datetime.now(UTC).isoformat(timespec="seconds"),
        "options": asdict(options) | asdict(reading),
        "references": [
            {
                "cell_type": name,
                **{
                    key: getattr(stored.receipt, key)
                    for key in ("sample", "paths", "formats", "fragments", "inputs")
                },
            }
            for name, donors in references.donors.items()
            for stored in donors
        ],
        "failed": references.failed,
    }
    has_reads = all(
        any(stored.receipt.kind == READS for stored in donors) for donors in references.donors.values()
    )
    atlas = assemble(
        summary, tuple(references.donors), markers, options, has_reads, references.coordinates, provenance
    )
    write_atlas(atlas, out)
    return atlas


def _summarise_all(
    references: References, regions: Regions, options: BuildOptions, workers: cluster.Workers
) -> Summary:
    sites = np.zeros(len(regions))
    for stored in itertools.chain(*references.donors.values()):
        for first, stop, _, n_sites in stored.receipt.row_groups:
            sites[first:stop] += n_sites / (stop - first)
    size = min(workers.memory / BYTES_PER_SITE, sites.sum() / workers.count)
    edges = [0, *(np.flatnonzero(np.diff((np.cumsum(sites) - sites) // size)) + 1).tolist(), len(regions)]
    runs = list(itertools.pairwise(edges))
    done = dict(
        track(
            workers.each(_summarise_run, runs, (references, regions, options)),
            len(runs),
            "Summarising",
            "block",
        )
    )
    for outcome in done.values():
        if isinstance(outcome, cluster.Failure):
            raise StreamfieError(outcome.message)
    return Summary(
        *(np.concatenate([getattr(done[run], field.name) for run in runs]) for field in fields(Summary))
    )


def _summarise_run(run: tuple[int, int], shared: tuple[References, Regions, BuildOptions]) -> Summary:
    references, regions, options = shared
    reads, counts = (
        [
            Fragments.concat(
                [stored.between(*run) for stored in donors if (stored.receipt.kind == READS) == are_reads]
            )
            for donors in references.donors.values()
        ]
        for are_reads in (True, False)
    )
    return summarise(reads, counts, regions, *run, options)


def assemble(
    summary: Summary,
    cell_types: tuple[str, ...],
    markers: Regions,
    options: BuildOptions,
    has_reads: bool,
    coordinates: str,
    provenance: dict[str, Any],
) -> Atlas:
    loci, places = Regions.of(
        markers.contigs, np.repeat(markers.contig, summary.n_cpgs), summary.sites, summary.sites + 1
    )
    calls = np.empty((len(loci), *summary.calls.shape[1:]))
    calls[places] = summary.calls  # overlapping markers give a shared CpG the same counts
    counts = Counts(loci, calls[:, 1].copy(), calls.sum(axis=1))
    if not has_reads:
        return Atlas(cell_types, markers, counts, coordinates=coordinates, provenance=provenance)
    held = summary.n_cpgs > 0
    high, low = summary.thetas.T.copy()
    states = Epistates(
        markers.take(held), summary.lambdas[held], offsets_of(summary.n_cpgs[held]), high, low, summary.sites
    )
    depth = summary.classes.sum(axis=1)
    shares = summary.classes / np.where(depth > 0, depth, np.nan)[:, None]
    # A marker's class is the one that most cell types are not in.
    is_m_class = np.nansum(shares[:, U], axis=1) > np.nansum(shares[:, M], axis=1)
    fractions = np.where(is_m_class[:, None], shares[:, M], shares[:, U])
    targets = np.where(
        np.nansum(fractions, axis=1) > 0, np.array(cell_types)[np.nan_to_num(fractions).argmax(axis=1)], ""
    )
    classes = Classes(markers, fractions, is_m_class, targets, options.min_cpgs, depth)
    return Atlas(cell_types, markers, counts, states, classes, coordinates, provenance)
