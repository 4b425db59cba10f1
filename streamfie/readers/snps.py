"""The CpGs that a sample's variants break. A C>T variant would read as an unmethylated call."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamfie.core.ragged import pack, spans
from streamfie.errors import InputError, some
from streamfie.io import bgzf, region_tables, tables
from streamfie.io.layout import sniff
from streamfie.kernels import select
from streamfie.readers.scan import Records, Scan, require_common_contig
from streamfie.readers.source import Account, Head, Source

_COMMON = re.compile(r"(?:^|;)COMMON(?:_ALL)?(?:=1)?(?:;|$)")
_FREQUENCY = re.compile(r"(?:^|;)MAX_MAF=([\d.]+)")
LEAST_COMMON_FREQUENCY = 0.05
MAX_HEADER_BYTES = 1 << 26


def broken_sites(source: Source) -> np.ndarray:
    """Sorted packed sites whose C or G has a variant."""
    options = source.options
    assert options.snps
    common = set(_bases(source, options.common_snps, None).tolist()) if options.common_snps else set()
    bases = _bases(source, options.snps, common)
    return np.union1d(bases, bases - 1)


def _bases(source: Source, path: str, common: set[int] | None) -> np.ndarray:
    """The variant bases near the regions. With `common`, genotypes are held to the quality rule."""
    head = Head(path)
    if head.data[:3] == b"BCF":
        raise InputError(f"{path}: BCF is not read. Convert it with `bcftools view -Oz`.")
    if not head.data.strip():
        return np.empty(0, np.int64)
    if not re.search(rb"^(?:\xef\xbb\xbf)?(##fileformat=VCF|#CHROM\tPOS)", head.data, re.MULTILINE):
        return _bed_bases(source, path)
    column = None if common is None else _genotype_column(path, source.sample)
    found: list[int] = []
    for records in Scan(
        replace(source, head=head, account=Account()),
        source.regions.merged(50),
        select.Extent(select.INTERVAL, 1, 1),
    ).records():
        for row in range(len(records)):
            try:
                found += _variant_bases(source, records, row, column, common or set())
            except (IndexError, ValueError):
                raise records.error(row, "this is not a VCF record") from None
    return np.array(found, np.int64)


def _bed_bases(source: Source, path: str) -> np.ndarray:
    layout = replace(sniff(path, 3, what="variants (VCF, or BED)"), is_ragged=True)
    near = source.regions.merged(1, 1)
    found = [np.empty(0, np.int64)]
    contigs = set()
    for table in tables.chunks(layout):
        variants, _ = region_tables.from_table(
            replace(table, layout=replace(layout, header=layout.header or ("",) * layout.width))
        )
        contigs |= set(variants.contigs)
        contig = near.contig_ids(variants.contigs)[variants.contig]
        bases = spans(pack(contig, variants.start), np.minimum(variants.end - variants.start, 10_000))
        found.append(bases[near.covers(bases)])
    require_common_contig(path, sorted(contigs), source.regions)
    return np.concatenate(found)


def _genotype_column(path: str, sample: str) -> int | None:
    for size in (1 << 16, 1 << 21, MAX_HEADER_BYTES):
        if line := re.search(rb"#CHROM\t.*\n", bgzf.head(path, size) + b"\n" * (size == MAX_HEADER_BYTES)):
            names = line[0].decode(errors="replace").rstrip("\r\n").split("\t")[9:]
            if len(names) > 1 and sample not in names:
                raise InputError(
                    f"{path} has the samples {some(names)}, and none is {sample!r}. Give a VCF of this sample."
                )
            return 9 + (names.index(sample) if len(names) > 1 else 0) if names else None
    raise InputError(f"{path}: the VCF file has no #CHROM line. Remake it.")


def _variant_bases(
    source: Source, records: Records, row: int, column: int | None, common: set[int]
) -> Iterator[int]:
    fields = records.record(row).decode().split("\t")
    key = (int(records.rows[row, 2]) << 32) + int(fields[1]) - 1
    reference = fields[3]
    alleles = fields[4].split(",")
    if column is not None:
        values = dict(zip(fields[8].split(":"), fields[column].split(":"), strict=False))
        carried = [
            int(allele) for allele in re.split(r"[/|]", values.get("GT", "1")) if allele not in (".", "0")
        ]
        alleles = [alleles[allele - 1] for allele in carried]
        frequency = _FREQUENCY.search(fields[7])
        is_common = key in common or (
            _COMMON.search(fields[7]) and (not frequency or float(frequency[1]) >= LEAST_COMMON_FREQUENCY)
        )
        least = source.options.common_snp_quality if is_common else source.options.snp_quality
        if values.get("GQ", ".") != "." and float(values["GQ"]) < least:
            return
    for allele in alleles:
        if re.fullmatch("[ACGT]+", allele.upper()):
            changed = [i for i, base in enumerate(reference.upper()) if allele.upper()[i : i + 1] != base]
            yield from (key + i for i in changed)
