"""The CpGs that a sample's variants break. A C>T variant would read as an unmethylated call."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamfie.core.fragments import MISSING, Fragments
from streamfie.core.ragged import find, pack, spans
from streamfie.errors import InputError, some
from streamfie.io import bgzf, region_tables, tables
from streamfie.io.layout import sniff
from streamfie.kernels import select
from streamfie.readers.contigs import require_common_contig
from streamfie.readers.scan import Records, Scan
from streamfie.readers.source import Account, Head, Source

_COMMON = re.compile(r"(?:^|;)COMMON(?:_ALL)?(?:=1)?(?:;|$)")
_FREQUENCY = re.compile(r"(?:^|;)MAX_MAF=([\d.]+)")
LEAST_COMMON_FREQUENCY = 0.05
# A deletion that begins this far before a region may still reach it.
LONGEST_ALLELE = 50
MAX_HEADER_BYTES = 1 << 26


class Mask:
    """Blanks the calls at some sites, and remembers at which it met any."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys = keys
        self.is_met = np.zeros(len(keys), bool)

    def apply(self, fragments: Fragments) -> None:
        places = find(self.keys, pack(fragments.per_call(fragments.groups), fragments.sites))
        self.is_met[places[places >= 0]] = True
        fragments.calls[places >= 0] = MISSING


def broken_sites(source: Source) -> np.ndarray:
    """Sorted packed sites at which a variant breaks a CpG, if there is one."""
    options = source.options
    assert options.snps
    common = (
        {variant.key for variant in _variants(source, options.common_snps, None)}
        if options.common_snps
        else set()
    )
    sites = [site for variant in _variants(source, options.snps, common) for site in variant.sites]
    return np.unique(np.array(sites, np.int64))


class _Variant(NamedTuple):
    key: int  # its packed position
    sites: Sequence[int]


def _variants(source: Source, path: str, common: set[int] | None) -> Iterator[_Variant]:
    """Those near the regions. With `common`, genotypes are held to the quality rule."""
    head = Head(path)
    if head.data[:3] == b"BCF":
        raise InputError(f"{path}: BCF is not read. Convert it with `bcftools view -Oz`.")
    if not head.data.strip():
        return
    if not re.search(rb"^(?:\xef\xbb\xbf)?(##fileformat=VCF|#CHROM\tPOS)", head.data, re.MULTILINE):
        yield from (_Variant(key, (key - 1, key)) for key in _bed_bases(source, path).tolist())
        return
    column = None if common is None else _genotype_column(path, source.sample)
    near = source.regions.merged(LONGEST_ALLELE)
    scan = Scan(replace(source, head=head, account=Account()), near, select.Extent(select.INTERVAL, 1, 1))
    for records in scan.records():
        for row in range(len(records)):
            try:
                yield from _carried(source, records, row, column, common or set())
            except (IndexError, ValueError):
                raise records.error(row, "this is not a VCF record") from None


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


def _carried(
    source: Source, records: Records, row: int, column: int | None, common: set[int]
) -> Iterator[_Variant]:
    fields = records.record(row).decode().split("\t")
    key = (int(records.rows[row, 2]) << 32) + int(fields[1]) - 1
    alleles = fields[4].split(",")
    if fields[6].upper() not in ("PASS", "."):
        return
    if column is not None:
        values = dict(zip(fields[8].split(":"), fields[column].split(":"), strict=False))
        numbers = [
            int(number) for number in re.split(r"[/|]", values.get("GT", "1")) if number not in ("", ".", "0")
        ]
        alleles = [alleles[number - 1] for number in numbers]
        is_common = key in common or _is_marked_common(fields[7])
        least = source.options.common_snp_quality if is_common else source.options.snp_quality
        if values.get("GQ", ".") != "." and float(values["GQ"]) < least:
            return
    for allele in alleles:
        if re.fullmatch(
            "[ACGTN]+", allele.upper()
        ):  # BISCUIT writes N where conversion hides which base it is
            yield _Variant(key, [key + place for place in _broken_pairs(fields[3].upper(), allele.upper())])


def _is_marked_common(info: str) -> bool:
    frequency = _FREQUENCY.search(info)
    return bool(_COMMON.search(info)) and (not frequency or float(frequency[1]) >= LEAST_COMMON_FREQUENCY)


def _broken_pairs(reference: str, allele: str) -> Sequence[int]:
    """Where the pairs of neighbouring bases begin that the allele changes or parts, from the reference's first."""
    if len(allele) == len(reference):
        changed = [place for place in range(len(allele)) if allele[place] != reference[place]]
        return [start for place in changed for start in (place - 1, place)]
    before = len(os.path.commonprefix([reference, allele]))
    after = len(os.path.commonprefix([reference[before:][::-1], allele[before:][::-1]]))
    return range(before - 1, len(reference) - after)
