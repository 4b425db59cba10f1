"""Mutate small files of every format that streamfie parses itself, with numba's bounds checks on.

    python scripts/fuzz.py [CASES_PER_FORMAT] [SEED]

Each case must be read into sound fragments or refused with an InputError. Anything else stops the run.
"""

import os

os.environ["NUMBA_BOUNDSCHECK"] = "1"

import gzip
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pysam

from streamfie import InputError, ReadOptions
from streamfie.io import bgzf
from streamfie.io.region_tables import parse_typed
from streamfie.readers import scan
from streamfie.readers.cohort import Sample
from streamfie.readers.pieces import collapse
from streamfie.readers.sample import read_sample

GENOME = "ATTACGTTGA" * 30
TEXTS = {
    "a.epiread": "chr1\t4\t24\tr\t1\t+\t4,14,24\tC-T\t.\t.\nchr1\t14\t14\tq\t1\t-\t14\tT\t.\t.\n",
    "b.epiread": "chr1\t4\t24\tr\t1\t+\t4\tC.T\t.\t.\nchr1\t14\t24\tq\t1\t-\t14\tTT\t.\t.\n",
    "c.epiread": "chr1\tr\t1\t+\t4,14\tCT\t\t\nchr1\tr\t2\t+\t14,24\t-C\t\t\n",
    "d.epiread": "chr1\tr\t1\t+\t4\tCT\t\t\nchr1\tr\t2\t+\t14\t-C\t\t\n",
    "a.epibed": "chr1\t0\t20\tr\t1\t+\tF3xMx4i2x5Ux2F3\t.\tx20\nchr1\t0\t20\tr\t2\t-\tx5Mx9Ux4\t.\tx20\n",
    "b.epibed": "chr1\t0\t20\tr\t1\t+\tF3xMx4acx5Ux2F3\nchr1\t0\t20\tr\t2\t-\tx4Mx9UD2x3\n",
    "a.pat": "chr1\t1\tCT.H\t3\nchr1\t2\tTT\t1\tname\n",
    "a.cov": "chr1\t5\t5\t50\t1\t1\nchr1\t16\t16\t100\t2\t0\n",
    "a.bedmethyl": "chr1\t4\t5\tm\t4\t+\t4\t5\t0,0,0\t4\t25\t1\t2\t1\t0\t0\t0\t0\n",
}
READ = "r\t{}\tchr1\t1\t60\t2S10M1I1D8M\t=\t1\t20\tAAATTACGTTGATTTACGTTG\t*\t{}"
ALIGNMENTS = {
    "a.bam": [
        READ.format(99, "YD:A:f\tMC:Z:20M\tAS:i:50"),
        READ.format(147, "ZS:Z:+-\tMC:Z:20M\tXB:B:s,1,2"),
    ],
    "b.bam": [READ.format(0, "XG:Z:CT\tXM:Z:......Z.........z....")],
    "c.bam": [
        READ.format(0, "MM:Z:C+mh?,0,0;G-76792,1;\tML:B:C,200,9,3,4,5\tMN:i:21"),
        READ.format(16, "MM:Z:C+m,1;"),
    ],
}
PIECES = [
    b"\t",
    b"\n",
    b",",
    b"0",
    b"-1",
    b"99999999999",
    b"2147483646",
    b"\0",
    b"\xff\xff\xff\x7f",
    b"\xff" * 4,
    b".",
    b";",
    b'"',
    b"M9",
]


def mutated(data, draw):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 1, 2, 5])):
        at = draw.randrange(len(data) + 1)
        kind = draw.randrange(6)
        piece = draw.choice([*PIECES, draw.randbytes(1), bytes(data[draw.randrange(len(data) + 1) :][:9])])
        if kind < 3:
            data[at : at + len(piece)] = piece
        else:
            data[at : at + (0, draw.randrange(1, 5), draw.choice([1, 999]))[kind - 3]] = piece * (kind == 3)
    return bytes(data)


def compress(path, data):
    with open(path, "wb") as file:
        bgzf.write(file, [data[: len(data) // 2], data[len(data) // 2 :]])


def attempt(path, options):
    try:
        reading = read_sample(
            Sample("a", (str(path),)), parse_typed("chr1:0-20,chr1:10-200"), options, 1 << 28
        )
    except InputError:
        return "refused"
    for batch in reading.batches:
        rows = collapse(batch, reading.regions)
        region = rows.per_call(rows.groups)
        assert (reading.regions.start[region] <= rows.sites).all() and (
            rows.sites < reading.regions.end[region]
        ).all()
        assert set(rows.calls.tobytes()) <= set(b"CT.") and (rows.counts >= 0).all()
        assert (np.diff(rows.sites)[np.diff(rows.per_call(np.arange(len(rows)))) == 0] > 0).all()
    return "read"


def seeds(folder):
    """(file to mutate, file to read, its content)"""
    for name, text in TEXTS.items():
        yield folder / name, folder / name, text.encode()
    for name, records in ALIGNMENTS.items():
        with pysam.AlignmentFile(
            folder / name, "wb", header={"SQ": [{"SN": "chr1", "LN": len(GENOME)}]}
        ) as file:
            for record in records:
                file.write(pysam.AlignedSegment.fromstring(record, file.header))
        yield folder / name, folder / name, gzip.decompress((folder / name).read_bytes())
    for suffix in ("tbi", "csi"):
        (folder / suffix).write_text(TEXTS["a.epiread"])
        path = pysam.tabix_index(str(folder / suffix), preset="bed", csi=suffix == "csi")
        yield Path(f"{path}.{suffix}"), path, gzip.decompress(Path(f"{path}.{suffix}").read_bytes())


def main(cases=2000, seed=0):
    scan.WHOLE_SCAN_BYTES = 0
    draw = random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "ref.fa").write_text(f">chr1\n{GENOME}\n")
        for target, path, data in seeds(folder):
            options = ReadOptions(fasta=None if target.name == "b.bam" else str(folder / "ref.fa"))
            compress(target, data)
            assert attempt(path, options) == "read", target.name
            outcomes = Counter()
            for _ in range(cases):
                case = mutated(data, draw)
                compress(target, case)
                try:
                    outcomes[attempt(path, options)] += 1
                except BaseException:
                    print(f"{target.name} failed on {case!r}")
                    raise
            print(target.name, dict(outcomes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
