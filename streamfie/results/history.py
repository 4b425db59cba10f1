"""Compare a fit with the one before: what must be done again, and what came out differently."""

from collections.abc import Mapping, Sequence

from streamfie.core import hashing
from streamfie.engine.outcome import Estimate
from streamfie.quality.qc import qc_flags
from streamfie.quality.qc.conversion import excess_failure
from streamfie.results.tables import Changes, Results
from streamfie.store import Entry

# Tables keep ten digits.
SAME = 1e-9


def flags_before_the_fit(entries: Mapping[str, Entry]) -> dict[str, list[str]]:
    """For each stored sample: its QC flags, and whether another has the same rows."""
    receipts = {name: entry.stored.receipt for name, entry in entries.items() if entry.stored}
    by_content: dict[str, list[str]] = {}
    for name, receipt in receipts.items():
        by_content.setdefault(receipt.content, []).append(name)
    flags = {name: qc_flags(receipt.qc, entries[name].record.metadata) for name, receipt in receipts.items()}
    for first, *others in by_content.values():
        for name in (first, *others) if others else ():
            flags[name].append(
                f"duplicate: it holds the same data as {others[0] if name == first else first}"
            )
    return flags


def fingerprints(entries: Mapping[str, Entry]) -> dict[str, str]:
    """Of all that each stored sample's estimate and flags take from the store."""
    flags = flags_before_the_fit(entries)
    receipts = {name: entry.stored.receipt for name, entry in entries.items() if entry.stored}
    return {
        name: hashing.digest(
            own.content,
            own.inputs["regions"],
            own.kind,
            own.coordinates,
            own.absent_contigs,
            excess_failure(own.qc),
            flags[name],
        )
        for name, own in receipts.items()
    }


def reasons_to_fit(
    previous: Results | None, inputs: dict[str, str], samples: dict[str, str], is_joint: bool
) -> dict[str, str]:
    """Why each sample that needs a fit does. `inputs` and `samples` hold fingerprints."""
    if previous is None:
        return dict.fromkeys(samples, "new")
    known = {estimate.sample: estimate for estimate in previous.estimates}
    run = previous.run
    changed = [
        name.removesuffix("_fingerprint")
        for name, value in inputs.items()
        if name.endswith("_fingerprint") and run.inputs.get(name) != value
    ]
    has_failures = any(known[name].status != "ok" for name in samples if name in known)
    if is_joint and not changed and (samples != run.samples or has_failures or not previous.fitted_atlas):
        changed = ["the cohort of the joint fit"]
    reasons = {}
    for name, fingerprint in samples.items():
        if name not in known:
            reasons[name] = "new"
        elif changed or run.samples.get(name, fingerprint) != fingerprint:
            reasons[name] = f"{' and '.join(changed or ['its data'])} changed"
        elif known[name].status != "ok":
            reasons[name] = "it failed last time"
    return reasons


def changes(
    previous: Results | None, estimates: Sequence[Estimate], cell_types: Sequence[str], fitted: dict[str, str]
) -> Changes:
    before = {estimate.sample: estimate for estimate in previous.estimates} if previous else {}
    moved = {}
    for estimate in estimates:
        if (
            previous
            and estimate.proportion
            and estimate.sample in before
            and before[estimate.sample].proportion
        ):
            old = dict(zip(previous.run.cell_types, before[estimate.sample].proportion, strict=True))
            new = dict(zip(cell_types, estimate.proportion, strict=True))
            if (largest := max(abs(old.get(name, 0) - new.get(name, 0)) for name in old | new)) > SAME:
                moved[estimate.sample] = round(largest, 9)
    names = {estimate.sample for estimate in estimates}
    return Changes(
        since=previous.run.finished if previous else "",
        added=[estimate.sample for estimate in estimates if estimate.sample not in before],
        removed=[name for name in before if name not in names],
        failed=[estimate.sample for estimate in estimates if estimate.status != "ok"],
        fitted=fitted,
        moved=moved,
    )
