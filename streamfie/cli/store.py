"""`streamfie store`: look after a store."""

import click

from streamfie.cli.flags import with_options
from streamfie.io.progress import log
from streamfie.options import Compute

location = click.argument("location", metavar="STORE")


@click.group()
def store() -> None:
    """List, verify and clean a store, or remove samples."""


@store.command("list")
@location
@with_options()
def list_(location: str) -> None:
    """Print a table of the samples, with what was kept and dropped."""
    from streamfie.io.tsv import to_tsv
    from streamfie.store import Store

    rows = []
    for name, entry in Store.open(location).entries().items():
        described: list[object] = [""] * 5
        if entry.stored:
            receipt = entry.stored.receipt
            dropped = "; ".join(f"{count} {reason}" for reason, count in receipt.dropped.items())
            described = [
                ",".join(receipt.formats),
                receipt.fragments,
                receipt.regions_covered,
                receipt.kept,
                dropped,
            ]
        rows.append([name, "failed" if entry.record.failure else "ok", *described, entry.record.failure])
    header = [
        "sample",
        "status",
        "format",
        "fragments",
        "regions_covered",
        "records_kept",
        "records_dropped",
        "message",
    ]
    click.echo(to_tsv(header, rows).decode(), nl=False)


@store.command()
@location
@with_options(compute=Compute)
def verify(location: str, compute: Compute) -> int:
    """Read everything back against its checksums."""
    from streamfie.api import upkeep
    from streamfie.store import Store

    faults = upkeep.verify(Store.open(location), compute)
    for sample, fault in faults.items():
        log.error("%s: %s", sample, fault)
    log.info("%d damaged samples", len(faults))
    return int(bool(faults))


@store.command()
@location
@click.option(
    "--older-than",
    default=3600.0,
    show_default=True,
    metavar="SECONDS",
    help="Spare newer files, which a live run may own.",
)
@with_options()
def clean(location: str, older_than: float) -> None:
    """Delete the temporary files of killed runs."""
    from streamfie.api import upkeep
    from streamfie.store import Store

    log.info("Deleted %d temporary files", len(upkeep.clean(Store.open(location), older_than)))


@store.command()
@location
@click.argument("samples", nargs=-1, required=True)
@with_options()
def remove(location: str, samples: tuple[str, ...]) -> None:
    """Delete all that the store holds of some samples."""
    from streamfie.api import upkeep
    from streamfie.store import Store

    upkeep.remove(Store.open(location), samples)
    log.info("Removed. Take them out of the sheet too, and fit again so that they leave the results.")


COMMANDS = (store,)
