"""One simulated sample, written in every input format, for the benchmarks."""

import struct
import subprocess

import numpy as np
import polars as pl
import pysam

from streamfie.atlas.formats import export
from streamfie.core.fragments import METHYLATED, MISSING, UNMETHYLATED, Fragments
from streamfie.core.ragged import LOW_BITS
from streamfie.io import bgzf
from streamfie.simulation.world import World

READ = 100
NAME = b"A00160:227:HL2H3DMXX:%d:%04d:%05d:%05d"
RECORD = np.dtype(
    [
        *((name, "<i4") for name in ("size", "contig", "start")),
        ("name_bytes", "u1"), ("mapq", "u1"), ("bin", "<u2"), ("operations", "<u2"), ("flag", "<u2"),
        *((name, "<i4") for name in ("bases", "mate_contig", "mate_start", "span")),
        ("name", "S40"), ("cigar", "<u4"), ("sequence", "u1", READ // 2), ("qualities", "u1", READ), ("tags", "S12"),
    ]
)  # fmt: skip


def genome(world, contig, random):
    """Random bases with a CG at the world's sites, and nowhere else."""
    bases = random.choice(np.frombuffer(b"AACGTT", np.uint8), world.lengths[contig] + 1000)
    bases[1:][(bases[:-1] == ord("C")) & (bases[1:] == ord("G"))] = ord("A")
    sites = world.keys[world.keys >> 32 == contig] & LOW_BITS
    bases[sites] = ord("C")
    bases[sites + 1] = ord("G")
    return bases


def mates(rows, bases, random):
    """Each fragment as two converted reads: their starts, mate's starts, names, numbers and letters."""
    first = np.maximum(rows.sites[rows.offsets[:-1]] - random.integers(5, 40, len(rows)), 0)
    second = np.maximum(
        rows.sites[rows.offsets[1:] - 1] + 6 - READ, first + random.integers(0, 90, len(rows))
    )
    starts = np.concatenate([first, second])
    fragment = rows.per_call(np.arange(len(rows)))
    letters = np.lib.stride_tricks.sliding_window_view(
        np.where(bases == ord("C"), ord("T"), bases).astype(np.uint8), READ
    )[starts]
    calls = np.zeros(letters.shape, np.uint8)
    for read in (fragment, fragment + len(rows)):
        place = rows.sites - starts[read]
        on = (place >= 0) & (place < READ) & (rows.calls != MISSING)
        letters[read[on], place[on]] = calls[read[on], place[on]] = rows.calls[on]
    tiles = zip(
        *(random.integers(1, top, len(rows)).tolist() for top in (3, 2500, 32000, 37000)), strict=True
    )
    names = np.tile(np.array([NAME % tile for tile in tiles], "S40"), 2)
    order = np.argsort(starts, kind="stable")
    return (
        starts[order],
        np.concatenate([second, first])[order],
        names[order],
        order >= len(rows),
        letters[order],
        calls[order],
    )


def bam_records(contig, starts, others, names, is_second, letters, random):
    records = np.zeros(len(starts), RECORD)
    fixed = {
        "size": RECORD.itemsize - 4,
        "name_bytes": 40,
        "mapq": 60,
        "operations": 1,
        "bases": READ,
        "cigar": READ << 4,
    }
    own = {
        "contig": contig,
        "mate_contig": contig,
        "start": starts,
        "mate_start": others,
        "flag": np.where(is_second, 147, 99),
    }
    for field, value in (
        fixed | own | {"name": np.char.ljust(names, 39, b"x"), "tags": b"YDAfMCZ100M\0"}
    ).items():
        records[field] = value
    codes = np.zeros(256, np.uint8)
    codes[list(b"ACGT")] = 1, 2, 4, 8
    records["sequence"] = codes[letters[:, ::2]] << 4 | codes[letters[:, 1::2]]
    records["qualities"] = np.array([11, 25, *[37] * 14], np.uint8)[
        random.integers(0, 16, letters.shape, np.uint8)
    ]
    return records.tobytes()


def epibed_lines(name, starts, names, is_second, calls):
    strings = [["F3"] for _ in starts]
    done = np.full(len(starts), 3).tolist()
    for row, place in np.argwhere(calls[:, 3:-3]).tolist():
        gap = place + 3 - done[row]
        strings[row].append(
            f"{'x' * (gap > 0)}{gap if gap > 1 else ''}{'M' if calls[row, place + 3] == METHYLATED else 'U'}"
        )
        done[row] = place + 4
    rows = zip(starts.tolist(), names.astype(str).tolist(), is_second.tolist(), strings, done, strict=True)
    return "".join(
        f"{name}\t{start}\t{start + READ}\t{read}\t{1 + second}\t+\t{''.join(string)}"
        f"{f'x{READ - 3 - at}' * (at < READ - 3)}F3\t.\tF3x94F3\n"
        for start, read, second, string, at in rows
    ).encode()


def write_formats(folder, options):
    """sample.{epibed.gz,pat.gz,bam,cram,cov.gz,beta}, with their references, regions and atlas."""
    if (folder / "atlas.tsv").exists():
        return folder
    folder.mkdir(exist_ok=True)
    world = World(options)
    random = np.random.default_rng(options.seed)
    contigs = world.markers.contigs
    markers = world.markers
    genomes = [genome(world, contig, random) for contig in range(len(contigs))]
    (folder / "ref.fa").write_bytes(
        b"".join(b">%s\n%s\n" % (n.encode(), g.tobytes()) for n, g in zip(contigs, genomes, strict=True))
    )
    pysam.faidx(str(folder / "ref.fa"))
    batches = [reads.fragments for reads in world.reads(world.proportions(random), random)]
    rows = Fragments.concat(batches)
    header = b"BAM\1" + struct.pack("<ii", 0, len(contigs))
    header += b"".join(
        struct.pack(f"<i{len(n) + 1}si", len(n) + 1, n.encode(), len(g))
        for n, g in zip(contigs, genomes, strict=True)
    )
    lines = []
    records = [header]
    for contig, name in enumerate(contigs):
        starts, others, names, is_second, letters, calls = mates(
            rows.between(contig, contig + 1), genomes[contig], random
        )
        lines.append(epibed_lines(name, starts, names, is_second, calls))
        records.append(bam_records(contig, starts, others, names, is_second, letters, random))
    cpgs = pl.DataFrame(
        {"contig": np.array(contigs)[world.keys >> 32], "position": (world.keys & LOW_BITS) + 1}
    ).with_row_index(offset=1)
    index = np.searchsorted(world.keys, (rows.per_call(rows.groups).astype(np.int64) << 32) + rows.sites)
    text = rows.calls.tobytes().decode()
    patterns = [
        text[first:stop]
        for first, stop in zip(rows.offsets[:-1].tolist(), rows.offsets[1:].tolist(), strict=True)
    ]
    pat = pl.DataFrame(
        {"contig": np.array(contigs)[rows.groups], "index": index[rows.offsets[:-1]] + 1, "pattern": patterns}
    )
    c = np.bincount(index[rows.calls == METHYLATED], minlength=len(cpgs))
    t = np.bincount(index[rows.calls == UNMETHYLATED], minlength=len(cpgs))
    coverage = cpgs.select(
        "contig", "position", end="position", percent=(100 * c / np.maximum(c + t, 1)).round(2), c=c, t=t
    )
    pat = pat.group_by(pl.all()).len().sort("index", "pattern")
    tables = {"pat.gz": pat, "cov.gz": coverage}
    pieces = {
        name: [table.write_csv(separator="\t", include_header=False).encode()]
        for name, table in tables.items()
    }
    for suffix, content in (pieces | {"epibed.gz": lines, "bam": records}).items():
        with open(folder / f"sample.{suffix}", "wb") as file:
            bgzf.write(file, content)
    commands = (
        "tabix -p bed sample.epibed.gz",
        "tabix -C -b2 -e2 -m12 sample.pat.gz",
        "tabix -b2 -e2 sample.cov.gz",
        "samtools index sample.bam",
        "samtools view -C -T ref.fa -o sample.cram sample.bam",
        "samtools index sample.cram",
    )
    for command in commands:
        subprocess.run(command.split(), cwd=folder, check=True)
    np.minimum(np.column_stack([c, c + t]), 255).astype(np.uint8).tofile(folder / "sample.beta")
    cpgs.select("contig", "position", "index").write_csv(
        folder / "CpG.bed", separator="\t", include_header=False
    )
    first, stop = (
        np.searchsorted(world.keys, (markers.contig << 32) + edge) + 1
        for edge in (markers.start, markers.end)
    )
    blocks = pl.DataFrame(
        {
            "chr": markers.names(),
            "start": markers.start + 1,
            "end": markers.end + 1,
            "startCpG": first,
            "endCpG": stop,
        }
    )
    blocks.write_csv(folder / "blocks.bed", separator="\t")
    blocks.select("chr", pl.col("startCpG") - 1, pl.col("endCpG") - 1).write_csv(
        folder / "indices.bed", separator="\t", include_header=False
    )
    (folder / "regions.bed").write_bytes(export.bed(markers))
    (folder / "atlas.tsv").write_bytes(export.counts_table(world.cell_types, world.atlas().counts))
    return folder
