"""What the commands print."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from streamfie.errors import some
from streamfie.io.progress import log

if TYPE_CHECKING:
    from streamfie.engine.reading import Ingested
    from streamfie.results.tables import Results
    from streamfie.results.validation import Validation

SHOWN = 5


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def ingested(done: "Ingested") -> None:
    log.info(
        "%d read, %d unchanged, %d failed; the store is %s",
        len(done.read),
        len(done.unchanged),
        len(done.failed),
        done.store,
    )


def _largest(cell_types: Sequence[str], shares: Sequence[float]) -> str:
    ranked = sorted(zip(shares, cell_types, strict=True), reverse=True)[:3]
    return ", ".join(f"{name} {share:.1%}" for share, name in ranked if share > 0)


def fitted(results: "Results", out: str) -> None:
    from streamfie.results.report.attention import unit_of

    if results.fitted and log.isEnabledFor(logging.INFO):
        rows = [
            (e.sample, f"{e.fragments:,.0f}", _largest(results.run.cell_types, e.proportion))
            for e in results.fitted[:SHOWN]
        ]
        table(
            ["sample", unit_of(results.fitted, results.run), "largest shares"],
            rows + [("...", "", "")] * (len(results.fitted) > SHOWN),
        )
    flagged = [estimate for estimate in results.fitted if estimate.flags]
    for estimate in flagged[:SHOWN]:
        log.warning("%s: %s", estimate.sample, estimate.flags)
    if len(flagged) > SHOWN:
        log.warning("%d more samples are flagged; see samples.tsv", len(flagged) - SHOWN)
    if results.excess is not None:
        elevated = results.excess.filter("elevated")
        names = [
            f"{name} in {'the control ' * bool(note)}{sample}"
            for sample, name, note in elevated.sort("note", maintain_order=True)
            .select("sample", "cell_type", "note")
            .rows()
        ]
        log.info("Elevated above the controls: %s; see excess.tsv", some(names) or "nothing")
    for estimate in results.failed:
        log.error("%s failed: %s", estimate.sample, estimate.message)
    if unconverged := [estimate.sample for estimate in results.fitted if not estimate.converged]:
        log.warning("Did not converge: %s. Raise --max-rounds or --tolerance.", some(unconverged))
    if (changes := results.run.changes).since:
        counts = (
            f"{len(getattr(changes, name))} {name}" for name in ("added", "removed", "moved", "waiting")
        )
        log.info("Since %s: %s; %d fitted anew", changes.since, ", ".join(counts), len(changes.fitted))
    log.info(
        "Model %s: %d fitted, %d failed; the results are in %s",
        results.run.model,
        len(results.fitted),
        len(results.failed),
        out,
    )


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.3g}%"


def validated(found: "Validation", out: str) -> None:
    scores = found.models.select("cell_type", "model", "rmse", "coverage", "detection_limit", "note")
    rows = [(name, model, *map(_percent, shares), note) for name, model, *shares, note in scores.rows()]
    table(["cell type", "model", "rmse", "coverage", "detection limit", ""], rows)
    for name, cell_type, flag in found.donors.select("sample", "cell_type", "flags").rows():
        if flag:
            log.warning("The %s donor %s: %s", cell_type, name, flag)
    for first, second, exchanged, _ in found.pairs.rows():
        log.warning(
            "%s and %s are hard to separate: %.0f%% of the one goes to the other. Report their sum, with --group.",
            first,
            second,
            100 * exchanged,
        )
    log.info("The tables, and a figure of the limit against depth and markers, are in %s", out)
