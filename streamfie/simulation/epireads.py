"""Write a cohort: indexed merged epireads with their origin in column 11, or pat files; a sheet; the truth."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pysam

from streamfie.core.fragments import MISSING, Fragments
from streamfie.core.ragged import offsets_of
from streamfie.core.regions import POSITIONS
from streamfie.io import bgzf, files, tsv
from streamfie.io.outputs import ListedOutputs
from streamfie.simulation.world import Reads
from streamfie.store import key_of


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
        offsets = rows.offsets.astype(np.int32)
        sites = pa.array(rows.sites).cast(pa.string())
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


def write_pat(path: str, rows: Fragments, contigs: Sequence[str]) -> None:
    """For fragments whose sites are CpG indices."""
    starts = rows.sites[rows.offsets[:-1]]
    offsets = offsets_of(rows.sites[rows.offsets[1:] - 1] + 1 - starts)
    calls = np.full(offsets[-1], MISSING, np.uint8)
    calls[rows.per_call(offsets[:-1] - starts) + rows.sites] = rows.calls
    patterns = pa.Array.from_buffers(
        pa.large_string(), len(rows), [None, *map(pa.py_buffer, (offsets, calls))]
    )
    lines = tsv.exact_rows([pa.array(contigs).take(rows.groups), starts, patterns, rows.counts])
    with files.replacing(path + ".tbi") as index, files.replacing(path) as partial:
        with open(partial, "wb") as file:
            bgzf.write(file, [memoryview(lines)])
        pysam.tabix_index(partial, seq_col=0, start_col=1, end_col=1, index=index, force=True)


def reads_name(sample: str, coordinates: str = POSITIONS) -> str:
    stem = sample if re.fullmatch(r"[a-z0-9_]+", sample) else key_of(sample)
    return f"{stem}.epiread.gz" if coordinates == POSITIONS else f"{stem}.pat.gz"


def reads_path(sample: str, coordinates: str = POSITIONS) -> str:
    return f"reads/{reads_name(sample, coordinates)}"


@dataclass(frozen=True)
class CohortFolder:
    """Where a simulated or mixed cohort goes. Its reads are written to a scratch folder, and then moved in."""

    tables: ListedOutputs
    reads: ListedOutputs
    reads_names: list[str]
    coordinates: str

    @staticmethod
    def claim(
        folder: str,
        samples: Iterable[str],
        more_tables: Sequence[str],
        inputs: Sequence[files.PathLike | None],
        coordinates: str = POSITIONS,
    ) -> "CohortFolder":
        names = [reads_name(sample, coordinates) + suffix for sample in samples for suffix in ("", ".tbi")]
        claimed = CohortFolder(
            ListedOutputs(folder, inputs, "cohort"),
            ListedOutputs(files.join(folder, "reads"), inputs, "reads"),
            names,
            coordinates,
        )
        claimed.tables.require_free(("samples.tsv", "truth.tsv", *more_tables))
        claimed.reads.require_free(set(names))
        return claimed

    def publish(
        self,
        scratch: str,
        truth: Mapping[str, np.ndarray],
        cell_types: Sequence[str],
        more: Mapping[str, bytes],
    ) -> None:
        shares = (
            (name, *pair)
            for name, own in truth.items()
            for pair in zip(cell_types, own.tolist(), strict=True)
        )
        contents = {
            "truth.tsv": tsv.to_tsv(["sample", "cell_type", "proportion"], shares),
            "samples.tsv": tsv.to_tsv(
                ["sample", "path"], ((name, reads_path(name, self.coordinates)) for name in truth)
            ),
        }
        self.reads.publish({name: files.join(scratch, name) for name in self.reads_names}, keep_others=True)
        self.tables.publish(contents | dict(more), keep_others=True)
