"""Write a cohort: indexed merged epireads with their origin in column 11, a sheet and the truth."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pysam

from streamfie import bgzf, files, tables
from streamfie.errors import InputError
from streamfie.simulation.world import Reads
from streamfie.store import key_of

MARK = ".simulated"


def write_epireads(
    path: str, batches: Iterable[Reads], contigs: Sequence[str], cell_types: Sequence[str]
) -> None:
    with files.replacing(path + ".tbi") as index, files.replacing(path) as partial:
        with open(partial, "wb") as file:
            bgzf.write(file, _lines(batches, contigs, cell_types))
        pysam.tabix_index(partial, preset="bed", index=index, force=True)


def _lines(
    batches: Iterable[Reads], contigs: Sequence[str], cell_types: Sequence[str]
) -> Iterator[memoryview]:
    written = 0
    for reads in batches:
        rows = reads.fragments
        if not len(rows):
            continue
        offsets, sites = rows.offsets.astype(np.int32), pa.array(rows.sites).cast(pa.string())
        numbers = pa.array(np.arange(written, written + len(rows))).cast(pa.string())
        lines = pc.binary_join_element_wise(
            pa.array(contigs).take(rows.groups),
            sites.take(offsets[:-1]),
            sites.take(offsets[1:] - 1),
            pc.binary_join_element_wise("read", numbers, ""),
            "1\t+",
            pc.binary_join(pa.ListArray.from_arrays(offsets, sites), ","),
            pa.Array.from_buffers(
                pa.string(), len(rows), [None, pa.py_buffer(offsets), pa.py_buffer(rows.calls)]
            ),
            ".\t.",
            pa.array([name + "\n" for name in cell_types]).take(reads.origins),
            "\t",
        )
        written += len(rows)
        yield memoryview(lines.buffers()[2])[: np.frombuffer(lines.buffers()[1], np.int32)[len(rows)]]


def reads_path(sample: str) -> str:
    return f"reads/{sample if re.fullmatch(r'[a-z0-9_]+', sample) else key_of(sample)}.epiread.gz"


def require_no_cohort(folder: str) -> None:
    """An earlier simulation may be overwritten; a user's own sheet or atlas may not."""
    names = files.list_folder(folder)
    if taken := [
        name
        for name in names
        if name in ("samples.tsv", "atlas.tsv", "regions.bed", "truth.tsv") and MARK not in names
    ]:
        raise InputError(f"{folder} already holds {taken[0]}. Choose a new --out.")
    files.write_bytes(files.join(folder, MARK), b"")


def write_cohort_tables(folder: str, truth: Mapping[str, np.ndarray], cell_types: Sequence[str]) -> None:
    shares = (
        (name, *pair) for name, own in truth.items() for pair in zip(cell_types, own.tolist(), strict=True)
    )
    files.write_bytes(
        files.join(folder, "truth.tsv"), tables.to_tsv(["sample", "cell_type", "proportion"], shares)
    )
    files.write_bytes(
        files.join(folder, "samples.tsv"),
        tables.to_tsv(["sample", "path"], ((name, reads_path(name)) for name in truth)),
    )
