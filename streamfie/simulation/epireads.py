"""Write a cohort: indexed merged epireads with their origin in column 11, a sheet and the truth."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pysam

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


def reads_name(sample: str) -> str:
    return f"{sample if re.fullmatch(r'[a-z0-9_]+', sample) else key_of(sample)}.epiread.gz"


def reads_path(sample: str) -> str:
    return f"reads/{reads_name(sample)}"


@dataclass(frozen=True)
class CohortFolder:
    """Where a simulated or mixed cohort goes. Its reads are written to a scratch folder, and then moved in."""

    tables: ListedOutputs
    reads: ListedOutputs
    reads_names: list[str]

    @staticmethod
    def claim(
        folder: str,
        samples: Iterable[str],
        more_tables: Sequence[str],
        inputs: Sequence[files.PathLike | None],
    ) -> "CohortFolder":
        names = [reads_name(sample) + suffix for sample in samples for suffix in ("", ".tbi")]
        claimed = CohortFolder(
            ListedOutputs(folder, inputs, "cohort"),
            ListedOutputs(files.join(folder, "reads"), inputs, "reads"),
            names,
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
            "samples.tsv": tsv.to_tsv(["sample", "path"], ((name, reads_path(name)) for name in truth)),
        }
        self.reads.publish({name: files.join(scratch, name) for name in self.reads_names}, keep_others=True)
        self.tables.publish(contents | dict(more), keep_others=True)
