"""What an ingest must do to bring a store up to date, and what it must not. Every command that ingests starts here."""

from collections.abc import Sequence
from dataclasses import dataclass

from streamfie.core import hashing
from streamfie.core.regions import Regions
from streamfie.errors import InputError, redact, redacted, some
from streamfie.io import files
from streamfie.options import ReadOptions
from streamfie.readers.cohort import Sample
from streamfie.readers.index import find_indexes
from streamfie.readers.sheet import FRAME
from streamfie.store import Entry, Store
from streamfie.store.schema import UNKNOWN_SHEET

# Raise this when a release changes what ingest stores: every sample is then read again.
REVISION = 2
FILE_OPTIONS = ("cpgs", "fasta", "snps", "common_snps")


@dataclass(frozen=True)
class Job:
    """One sample to bring up to date."""

    sample: Sample
    inputs: dict[str, str]
    probes: list[str]  # a fingerprint of each file, wherever it lies
    reason: str  # why it must be read; empty if the store is up to date
    refusal: str  # why it must not be

    @property
    def is_readable(self) -> bool:
        return bool(self.probes) and not self.refusal


@dataclass(frozen=True)
class Plan:
    store: Store
    regions: Regions
    options: ReadOptions
    entries: dict[str, Entry]
    jobs: list[Job]
    has_new_regions: bool

    @staticmethod
    def of(store: Store, cohort: Sequence[Sample], regions: Regions, options: ReadOptions) -> "Plan":
        """Nothing is written, and the store need not exist."""
        settings = options.changed()
        settings |= {name: files.stamp(path) for name in FILE_OPTIONS if (path := getattr(options, name))}
        common = {"regions": regions.digest(), "options": hashing.digest(settings), "release": str(REVISION)}
        entries = store.entries()
        current = store.regions()
        jobs = [_job(sample, common, entries.get(sample.name)) for sample in cohort]
        has_new_regions = not current or current.digest() != common["regions"]
        plan = Plan(store, regions, options, entries, jobs, has_new_regions)
        if current and plan.has_new_regions:
            plan._require_none_stranded(current.digest())
        return plan

    def _require_none_stranded(self, current_regions: str) -> None:
        """Other regions are fine only if every usable stored sample can be read again."""
        readable = {job.sample.name for job in self.jobs if job.is_readable}
        stranded = [
            name
            for name, entry in self.entries.items()
            if entry.stored
            and entry.stored.receipt.inputs["regions"] == current_regions
            and name not in readable
        ]
        if stranded:
            raise InputError(
                f"{self.store.path} holds samples that were read over other regions, and that cannot be read again "
                f"because they or their files are not given ({some(stranded)}). Use those regions, or a new store; or give "
                "every sample; or drop these with `streamfie store remove`."
            )


def stamp_files(sample: Sample) -> tuple[str, list[str]]:
    """A fingerprint that changes whenever any of its files does, and its `probes`. Empty if one cannot be opened."""
    try:
        found = {
            file: files.probe_and_stamp(file)
            for path in filter(None, (*sample.paths, sample.snps))
            for file in (path, *find_indexes(path))
        }
    except (InputError, OSError):
        return "", []  # reading it will say why
    stamps = sorted(stamp for _, stamp in found.values())
    probes = [found[path][0] for path in sample.paths]
    return hashing.digest(stamps), probes


def _job(sample: Sample, common: dict[str, str], entry: Entry | None) -> Job:
    stamp, probes = stamp_files(sample)
    inputs = {"files": stamp, **common}
    refusal = sample.fault or _repeated_lane(sample, probes)
    reason = "it failed last time" if entry else "new"
    if entry and entry.stored:
        changed = [name for name, value in inputs.items() if entry.stored.receipt.inputs.get(name) != value]
        reason = f"{' and '.join(changed)} changed" if changed else ""
        if probes and "files" in changed and not refusal:
            refusal = _would_replace(sample, probes, entry)
    return Job(sample, inputs, probes, reason, redact(refusal))


def _repeated_lane(sample: Sample, probes: list[str]) -> str:
    for lane, probe in enumerate(probes):
        if probe in probes[:lane]:
            return (
                f"{sample.paths[lane]} is a copy of {sample.paths[probes.index(probe)]}, and as a second lane it "
                "would double the reads. Remove one row."
            )
    return ""


def _would_replace(sample: Sample, probes: list[str], entry: Entry) -> str:
    """Why these files must not take the place of a stored sample of their name, or ''."""
    assert entry.stored is not None
    record = entry.record
    receipt = entry.stored.receipt
    is_same_sheet = record.sheet == redacted(sample.sheet) != FRAME  # nothing tells one frame from another
    if sample.sheet and (is_same_sheet or record.sheet in ("", UNKNOWN_SHEET)):
        return ""  # a sheet is asked for on purpose, unless another sheet has the name
    paths = record.paths if len(record.paths) == len(receipt.paths) else receipt.paths
    stored_probes = receipt.probes or [files.probe(path) if files.exists(path) else "" for path in paths]
    is_rewritten = [path in sample.paths and not record.is_archived for path in paths]
    lost = [
        path
        for path, probe, rewritten in zip(paths, stored_probes, is_rewritten, strict=True)
        if probe not in probes and not rewritten
    ]
    is_same_subject = all(
        record.metadata.get(column, value) == value for column, value in sample.metadata.items()
    )
    can_be_undone = all(files.exists(path) and path not in sample.paths for path in lost)
    if not lost or (sample.sheet and is_same_subject and can_be_undone):
        return ""
    return (
        f"{some(sample.paths)} gives the sample name {sample.name!r}, which the store has from another file "
        f"({some(lost)}). To keep both, rename the new one, or give it another name in a sheet. To replace the "
        "stored one, first delete it with `streamfie store remove`."
    )
