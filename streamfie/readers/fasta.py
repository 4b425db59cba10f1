"""The genome's bases, from a FASTA file."""

import os
import re
from typing import TYPE_CHECKING

import numpy as np

from streamfie.core.ragged import offsets_of
from streamfie.core.regions import Regions
from streamfie.errors import InputError
from streamfie.io import files
from streamfie.kernels.bam_qc import Genome
from streamfie.kernels.bam_record import A, C, G, T

if TYPE_CHECKING:
    import pysam

PIECE_BASES = 1 << 24
# A short read that touches a region lies within this many bases of it.
READ_FLANK = 150
# Past this, the bases are not held, and conversion is measured as it is without a genome.
MOST_BASES_HELD = 1 << 26
CONTIGS_CHECKED = 100
BASES_CHECKED = 200
NO_GENOME = Genome(np.empty(0, np.int64), np.zeros(1, np.int64), np.empty(0, np.uint8))
_BASES = re.compile(r"[ACGTUNRYKMSWBDHVX.*-]*", re.IGNORECASE)
_CODES = np.zeros(256, np.uint8)
_CODES[list(b"ACGTacgt")] = (A, C, G, T) * 2


def open_fasta(path: str, scratch: str) -> "pysam.FastaFile":
    """A missing index is built in `scratch`, since a reference's folder is often read-only."""
    import pysam

    if files.is_remote(path):
        raise InputError(f"{path}: a FASTA file must be on disk. Download it, or give --cpgs.")
    files.open_input(path).close()
    pysam.set_verbosity(0)
    opened = path
    try:
        if not files.exists(path + ".fai"):
            opened = os.path.join(scratch, "reference")
            os.symlink(path, opened)
        fasta = pysam.FastaFile(opened)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: not a FASTA file, plain or compressed with bgzip.") from error
    if not _fits_its_index(fasta):
        fasta.close()
        raise InputError(
            f"{path}.fai does not match {path}: the index is stale, or the file is truncated. "
            "Check that the file is whole, then index it again with `samtools faidx`."
        )
    return fasta


def _fits_its_index(fasta: "pysam.FastaFile") -> bool:
    """Under a stale index, one end of a contig runs into a title line or past the end of the file."""
    for name in (*fasta.references[:CONTIGS_CHECKED], *fasta.references[-1:]):
        length = fasta.get_reference_length(name)
        size = min(BASES_CHECKED, length)
        try:
            ends = fasta.fetch(name, 0, size) + fasta.fetch(name, length - size, length)
        except (OSError, ValueError):
            return False
        if len(ends) != 2 * size or not _BASES.fullmatch(ends):
            return False
    return True


def _encoded(fasta: "pysam.FastaFile", name: str, start: int, end: int) -> np.ndarray:
    return _CODES[np.frombuffer(fasta.fetch(name, start, end).encode(), np.uint8)]


def fasta_sites(fasta: "pysam.FastaFile", name: str, start: int, end: int) -> np.ndarray:
    found = [np.empty(0, np.int64)]
    for at in range(start, min(end, fasta.get_reference_length(name)), PIECE_BASES):
        bases = _encoded(fasta, name, at, min(at + PIECE_BASES, end) + 1)
        found.append(at + np.flatnonzero((bases[:-1] == C) & (bases[1:] == G)))
    return np.concatenate(found)


def bases_near(fasta: "pysam.FastaFile", regions: Regions) -> Genome:
    windows = regions.merged(READ_FLANK, READ_FLANK)
    names = dict(zip(windows.contig_ids(fasta.references).tolist(), fasta.references, strict=True))
    windows = windows.take(np.isin(windows.contig, list(names)))
    lengths = np.array(
        [fasta.get_reference_length(names[contig]) for contig in windows.contig.tolist()], np.int64
    )
    ends = np.minimum(windows.end, lengths)
    starts = np.minimum(windows.start, ends)
    if not 0 < (ends - starts).sum() <= MOST_BASES_HELD:
        return NO_GENOME
    places = zip(windows.contig.tolist(), starts.tolist(), ends.tolist(), strict=True)
    bases = np.concatenate([_encoded(fasta, names[contig], start, end) for contig, start, end in places])
    return Genome(windows.start_keys(), offsets_of(ends - starts), bases)
