"""Compare a fit with the one before: what must be done again, and what came out differently."""

from collections.abc import Mapping, Sequence

from streamfie.core import hashing
from streamfie.engine.outcome import Estimate
from streamfie.results.tables import Changes, Results
from streamfie.store import Stored

# Tables keep ten digits.
SAME = 1e-9


def twins_among(samples: Mapping[str, Stored]) -> dict[str, str]:
    """For each sample whose rows another has too, the first such other."""
    by_content: dict[str, list[str]] = {}
    for name, stored in samples.items():
        by_content.setdefault(stored.receipt.content, []).append(name)
    return {
        name: alike[name == alike[0]] for alike in by_content.values() if len(alike) > 1 for name in alike
    }


def fingerprints(samples: Mapping[str, Stored], twins: Mapping[str, str]) -> dict[str, str]:
    """Of all that each sample's estimate and flags take from the store."""
    receipts = {name: stored.receipt for name, stored in samples.items()}
    return {
        name: hashing.digest(
            own.content, own.inputs["regions"], own.kind, own.coordinates, own.absent_contigs, twins.get(name)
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
