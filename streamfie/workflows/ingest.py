"""Ingest: stream each sample's marker regions into the store."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from streamfie import cluster, files, readers
from streamfie.atlas.loading import read_regions
from streamfie.errors import InputError, redacted, some
from streamfie.options import Compute, ReadOptions
from streamfie.progress import log, track
from streamfie.readers import cpgs, sheet
from streamfie.readers.index import find_indexes
from streamfie.readers.pieces import collapse
from streamfie.readers.sample import read_sample
from streamfie.readers.sheet import Sample
from streamfie.regions import Regions
from streamfie.store import Entry, Store, parquet
from streamfie.store.schema import Receipt, Record

# Raise this when a release changes what ingest stores: every sample is then read again.
REVISION = 1
FILE_OPTIONS = ("cpgs", "fasta", "snps", "common_snps")


@dataclass(frozen=True)
class Job:
    """One sample to bring up to date."""

    sample: Sample
    inputs: dict[str, str]
    reason: str  # why it must be read; empty if the store is up to date


@dataclass(frozen=True)
class Ingested:
    """What an ingest did, by sample name."""

    store: str
    read: list[str]
    unchanged: list[str]
    failed: dict[str, str]
    waiting: list[str] = field(default_factory=list)


def ingest(
    paths: Sequence[files.PathLike] | files.PathLike = (),
    *,
    regions: files.PathLike,
    store: files.PathLike,
    samples: files.PathLike | None = None,
    options: ReadOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> Ingested:
    """Read files, or the sample sheet `samples`, into a store. Samples that are unchanged are skipped.

    A bad sample does not raise: it is listed in the result's `failed`, and the others finish.
    """
    listed = paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]
    loose = dict.fromkeys(files.absolute(path) for path in listed)
    cohort = sheet.gather(sheet.without_companions(list(loose)), files.absolute(samples) if samples else None)
    markers = read_regions(regions)
    options = checked(options or ReadOptions(), markers)
    opened = Store.open(store, create=True)
    require_same_regions(opened, markers, cohort)
    _require_same_files(opened, [sample for sample in cohort if sample.paths[0] in loose])
    with cluster.connect(compute or Compute(), client) as workers:
        return update(opened, cohort, markers, options, workers)


def checked(options: ReadOptions, regions: Regions) -> ReadOptions:
    """The options with absolute paths, after the checks that need no sample and no worker."""
    if options.format:
        options = replace(options, format=readers.format_named(options.format).name)
    paths = {name: files.absolute(path) for name in FILE_OPTIONS if (path := getattr(options, name))}
    for path in paths.values():
        files.open_input(path).close()
    options = replace(options, **paths)  # type: ignore[arg-type]
    cpgs.check_reference(regions, options)
    return options


def plan(
    cohort: Sequence[Sample], regions: Regions, options: ReadOptions, entries: dict[str, Entry]
) -> list[Job]:
    # Only options that differ from their default count, so that a new one does not outdate every store.
    settings = {
        name: value for name, value in asdict(options).items() if value != getattr(ReadOptions, name)
    } | {name: files.stamp(path) for name in FILE_OPTIONS if (path := getattr(options, name))}
    common = {"regions": regions.digest(), "options": files.digest(settings), "release": str(REVISION)}
    jobs = []
    for sample in cohort:
        inputs = {"files": stamp_files(sample), **common}
        stored = entries[sample.name].stored if sample.name in entries else None
        if stored:
            changed = [name for name, value in inputs.items() if stored.receipt.inputs.get(name) != value]
            reason = f"{' and '.join(changed)} changed" if changed else ""
        else:
            reason = "it failed last time" if sample.name in entries else "new"
        jobs.append(Job(sample, inputs, reason))
    return jobs


def stamp_files(sample: Sample) -> str:
    try:
        return files.digest(
            sorted(
                files.stamp(file)
                for path in filter(None, (*sample.paths, sample.snps))
                for file in (path, *find_indexes(path))
            )
        )
    except (InputError, OSError):
        return ""  # reading it will say why


def update(
    store: Store,
    cohort: Sequence[Sample],
    regions: Regions,
    options: ReadOptions,
    workers: cluster.Workers,
    arriving: Collection[str] = (),
) -> Ingested:
    """Samples that are `arriving` may be incomplete: if they cannot be read, they wait and do not fail."""
    entries = store.entries()
    jobs = plan(cohort, regions, options, entries)
    if (current := store.regions()) is None or current.digest() != regions.digest():
        store.write_regions(regions)
    result = Ingested(store.path, [], [job.sample.name for job in jobs if not job.reason], {})

    def record(sample: Sample, failure: cluster.Failure | None = None) -> None:
        known = entries.get(sample.name)
        # A loose file brings no metadata, and leaves what a sheet gave.
        metadata = redacted(sample.metadata) or (known.record.metadata if known else {})
        new = Record(sample.name, metadata)
        if failure:
            new = Record(sample.name, metadata, failure.message, not failure.is_bad_data)
        if not known or known.record != new or not files.exists(store.record_path(sample.name)):
            store.write_record(new)

    for job in jobs:
        if not job.reason:
            record(job.sample)
    due = [job for job in jobs if job.reason]
    readable = [path for job in due if job.inputs["files"] for path in job.sample.paths]
    workers.require_visible(
        [
            store.manifest_path,
            *readable[:20],
            *filter(None, (getattr(options, name) for name in FILE_OPTIONS)),
        ]
        if due
        else []
    )
    outcomes = workers.each(_ingest_sample, due, (store, regions, options, workers.memory))
    for job, outcome in track(outcomes, len(due), "Ingesting"):
        name = job.sample.name
        if isinstance(outcome, cluster.Failure) and name in arriving:
            result.waiting.append(name)
        elif isinstance(outcome, cluster.Failure):
            record(job.sample, outcome)
            result.failed[name] = outcome.message
            log.error("%s failed: %s", name, outcome.message)
        else:
            record(job.sample)
            result.read.append(name)
            for note in outcome.notes:
                log.info("%s: %s", name, note)
    result.read.sort()
    return result


def _require_same_files(store: Store, loose: Sequence[Sample]) -> None:
    """A file that only shares its name with a stored sample's must not replace it. A moved or copied one may."""
    entries = store.entries() if loose else {}
    for sample in loose:
        stored = entries[sample.name].stored if sample.name in entries else None
        if (
            stored
            and stored.receipt.paths != redacted(sample.paths)
            and all(map(files.exists, stored.receipt.paths))
        ):
            old, new = stored.receipt.paths, sample.paths[0]
            if len(old) > 1 or not files.exists(new) or files.probe(old[0]) != files.probe(new):
                raise InputError(
                    f"{new} gives the sample name {sample.name!r}, which the store has from {some(old)}. Name the samples "
                    "in a sheet (--samples), or remove the stored one with `streamfie store remove`."
                )


def require_same_regions(store: Store, regions: Regions, cohort: Sequence[Sample]) -> None:
    """Other regions are fine only if every stored sample is read again."""
    current = store.regions()
    if current is None or current.digest() == regions.digest():
        return
    entries = store.entries()
    given, digest = {sample.name for sample in cohort}, regions.digest()
    stranded = [
        name
        for name, entry in entries.items()
        if entry.stored and entry.stored.receipt.inputs["regions"] != digest and name not in given
    ]
    if stranded:
        raise InputError(
            f"{store.path} holds samples that were read over other regions ({some(stranded)}). "
            "Use those regions, or a new store, or give every sample so that all are read again."
        )


def _ingest_sample(job: Job, shared: tuple[Store, Regions, ReadOptions, int]) -> Receipt:
    store, regions, options, memory = shared
    sample = job.sample
    Store.open(store.path)  # a worker that joined later may not see it
    reading = read_sample(sample, regions, options, memory)
    if stamp_files(sample) != job.inputs["files"]:
        raise InputError(
            f"{', '.join(sample.paths)} changed while being read. Run again when it is complete."
        )
    receipt = partial(
        Receipt,
        sample=sample.name,
        inputs=job.inputs,
        paths=list(sample.paths),
        options=asdict(replace(options, snps=sample.snps or options.snps)),
        formats=reading.formats,
        kind=reading.kind,
        coordinates=reading.coordinates,
        kept=reading.account.kept,
        dropped=dict(sorted(reading.account.dropped.items())),
        absent_contigs=reading.absent_contigs,
        notes=reading.account.notes,
    )
    batches = (collapse(batch, reading.regions) for batch in reading.batches)
    return parquet.write_sample(store.data_path(sample.name), sample.name, batches, receipt)
