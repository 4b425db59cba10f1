"""Per-read origin: each of a sample's reads with its posterior for every cell type."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamfie import files, models, tables
from streamfie.errors import InputError, unknown_name
from streamfie.fragments import Fragments
from streamfie.models.patterns import Patterns
from streamfie.options import Compute, FitOptions, ReadOptions
from streamfie.readers.pieces import collapse
from streamfie.readers.sample import read_sample
from streamfie.readers.sheet import Sample
from streamfie.readers.source import ReadNames
from streamfie.results import read_results
from streamfie.store import Store
from streamfie.workflows.fit import Reference
from streamfie.workflows.ingest import stamp_files

COLUMNS = ("read", "contig", "start", "end", "pattern", "count")


def origin(results: files.PathLike, sample: str) -> Iterator[bytes]:
    """Tab-separated text, in pieces: a row for each read and region, under the fit in the folder `results`."""
    found = read_results(results)
    run, estimates = found.run, {estimate.sample: estimate for estimate in found.fitted}
    if sample not in estimates:
        raise unknown_name("fitted sample", sample, estimates)
    options, kind = FitOptions(**run.parameters), models.model_named(run.model)
    if not kind.gives_origins or options.group or "atlas" not in run.inputs:
        able = ", ".join(name for name, model in models.MODELS.items() if model.gives_origins)
        raise InputError(
            f"Origins need a fit without --group, by one of these models: {able}. {results} used {run.model}."
        )
    store, reference = (
        Store.open(run.inputs["store"]),
        Reference.load(run.inputs["atlas"], run.inputs.get("thetas"), options),
    )
    regions, entry = store.regions(), store.entries().get(sample)
    stored = entry.stored if entry else None
    if (
        not regions
        or not stored
        or files.digest(stored.receipt.inputs) != run.samples[sample]
        or reference.inputs["atlas_fingerprint"] != run.inputs["atlas_fingerprint"]
    ):
        raise InputError(
            f"The store or the atlas has changed since {results} was written. Run the fit again."
        )
    source = Sample(sample, tuple(stored.receipt.paths))
    stamps = {stamp_files(replace(source, snps=snps)) for snps in (None, stored.receipt.options["snps"])}
    if stored.receipt.inputs["files"] not in stamps:
        raise InputError(
            f"{', '.join(source.paths)}: changed or missing since the ingest. Ingest and fit again."
        )
    names = ReadNames()
    reading = read_sample(
        source, regions, ReadOptions(**stored.receipt.options), Compute().memory_bytes // 8, names
    )
    model = kind(reference.atlas, regions, reading.coordinates, options)
    contigs, shares = np.array(regions.names()), np.array(estimates[sample].proportion)
    yield tables.to_tsv([*COLUMNS, *model.cell_types], ())
    for batch in reading.batches:
        reads = batch.take(
            np.flatnonzero(batch.counts)[np.argsort(batch.groups[batch.counts > 0], kind="stable")]
        )
        rows = Fragments.concat([reads, collapse(batch, reading.regions).known_sites()])
        patterns = model.block([rows], 0, len(regions))
        assert isinstance(patterns, Patterns)
        used, text = rows.take(patterns.rows), rows.calls.tobytes().decode()
        described = zip(
            map(names.name, used.mates.tolist()),
            *(column[used.groups].tolist() for column in (contigs, regions.start, regions.end)),
            (text[rows.offsets[row] : rows.offsets[row + 1]] for row in patterns.rows),
            used.counts.tolist(),
            strict=True,
        )
        left, right = (
            tables.to_tsv(None, described),
            tables.exact_rows(patterns.posteriors(shares).round(6).T.astype(np.float32)),
        )
        yield b"".join(b"%s\t%s\n" % pair for pair in zip(left.splitlines(), right.splitlines(), strict=True))
