"""A small genome, molecules drawn from it, and those molecules as each aligner and counter writes them."""

import bisect
import random
import re
from collections import Counter
from dataclasses import dataclass, replace

from helpers import write

TYPES = ("blood", "liver", "lung", "colon")
MIXTURE = {"blood": 0.7, "liver": 0.2, "lung": 0.1, "colon": 0.0}
CONTIGS = ("chr1", "chr2")
SPACING = 2000
READ = 90
COMPLEMENT = str.maketrans("ACGT", "TGCA")


def reverse_complement(bases):
    return bases.translate(COMPLEMENT)[::-1]


@dataclass(frozen=True)
class Molecule:
    name: str
    contig: str
    start: int
    end: int
    is_minus: bool
    calls: dict  # whether each of its CpGs is methylated
    retained: frozenset = frozenset()  # other cytosines that read as C


@dataclass(frozen=True)
class Read:
    """As Bismark writes one from a directional library."""

    molecule: Molecule
    start: int
    bases: str
    xm: str
    flag: int
    mate_start: int = -1

    @property
    def is_second(self):
        return bool(self.flag & 128)

    def row(self, *tags, flag=None, name=None, bases=None, mapq=42):
        own = self.molecule
        span = (own.end - own.start) * (1 if self.start == own.start else -1)
        mate = ("=", self.mate_start + 1, span) if self.flag & 1 else ("*", 0, 0)
        place = (own.contig, self.start + 1, mapq, f"{len(self.bases)}M")
        return [
            name or own.name,
            self.flag if flag is None else flag,
            *place,
            *mate,
            bases or self.bases,
            "*",
            *tags,
        ]

    def bismark(self, **changes):
        tags = (
            f"XM:Z:{self.xm}",
            f"XR:Z:{('CT', 'GA')[self.is_second]}",
            f"XG:Z:{('CT', 'GA')[self.molecule.is_minus]}",
        )
        return self.row(*tags, **changes)


class Genome:
    def __init__(self, markers_per_contig=60):
        draw = random.Random(0)
        self.bases, self.sites, self.markers = {}, {}, []
        for contig in CONTIGS:
            text = "".join(draw.choices("ACGT", (3, 2, 2, 3), k=SPACING * (markers_per_contig + 1)))
            bases, sites = list(text.replace("CG", "CT")), []
            for number in range(markers_per_contig):
                at = SPACING * number + 1000
                own = [at := at + draw.randint(4, 22) for _ in range(draw.randint(6, 9))]
                self.markers.append((contig, own, TYPES[len(self.markers) % len(TYPES)]))
                sites += own
                while (at := at + draw.randint(20, 110)) < SPACING * (number + 1) + 980:
                    sites.append(at)
            for site in sites:
                bases[site : site + 2] = "CG"
            self.bases[contig] = "".join(bases)
            self.sites[contig] = [match.start() for match in re.finditer("CG", self.bases[contig])]
        listed = [(contig, site) for contig in CONTIGS for site in self.sites[contig]]
        self.index = {key: number for number, key in enumerate(listed, 1)}

    def save(self, folder):
        """genome.fa, cpgs.bed, and the atlas as uxm.l4.tsv and counts.tsv."""
        write(
            folder / "genome.fa",
            [[line] for name, bases in self.bases.items() for line in (f">{name}", bases)],
        )
        write(folder / "cpgs.bed", [(contig, site, site + 1) for contig, site in self.index])
        write(folder / "uxm.l4.tsv", self.uxm_rows(), self.uxm_header)
        rows = [
            (contig, site, site + 1, *(n for name in TYPES for n in (12 if name == target else 91, 100)))
            for contig, own, target in self.markers
            for site in own
        ]
        write(
            folder / "counts.tsv",
            rows,
            ["chr", "start", "end", *(f"{t}_{n}" for t in TYPES for n in ("meth", "cov"))],
        )

    uxm_header = ("chr", "start", "end", "startCpG", "endCpG", "target", "name", "direction", *TYPES)

    def uxm_rows(self):
        return [
            [contig, own[0] + 1, own[-1] + 2, self.index[contig, own[0]], self.index[contig, own[-1]] + 1]
            + [target, "block", "U"]
            + [0.89 if name == target else 0.02 for name in TYPES]
            for contig, own, target in self.markers
        ]

    def molecules(self, depth=20, seed=0, length=lambda draw: draw.randint(150, 180), aside=0):
        """aside: how far from the markers they are aimed."""
        draw, found = random.Random(seed), []
        for contig, own, target in self.markers:
            for _ in range(depth):
                (source,) = draw.choices(TYPES, list(MIXTURE.values()))
                rate = 0.03 if draw.random() < (0.9 if source == target else 0.02) else 0.93
                size = length(draw)
                start = aside + draw.randint(own[0] - size + 20, own[-1] - 20)
                sites = self.sites[contig]
                covered = sites[
                    bisect.bisect_left(sites, start - 1) : bisect.bisect_left(sites, start + size)
                ]
                calls = {site: draw.random() < (rate if site in own else 0.85) for site in covered}
                found.append(
                    Molecule(f"m{len(found)}", contig, start, start + size, draw.random() < 0.5, calls)
                )
        return found

    def with_retained(self, molecules, chance, seed=0):
        """chance(molecule, the base after a cytosine): that it is not converted. An unmethylated CpG is one too."""
        draw, found = random.Random(seed), []
        for own in molecules:
            strand = self.bases[own.contig][own.start - 1 : own.end + 1]
            strand = reverse_complement(strand) if own.is_minus else strand
            kept = frozenset(
                own.end - at if own.is_minus else own.start - 1 + at
                for at in range(1, len(strand) - 1)
                if strand[at] == "C" and draw.random() < chance(own, strand[at + 1])
            )
            found.append(replace(own, retained=kept))
        return found

    def read(self, own, start, end, flag, mate_start=-1, is_taps=False):
        cytosine, converted = "GA" if own.is_minus else "CT"
        bases, xm = list(self.bases[own.contig][start:end]), ["."] * (end - start)
        for place in [place for place, base in enumerate(bases) if base == cytosine]:
            site = start + place - own.is_minus
            is_methylated = own.calls.get(site, False) or start + place in own.retained
            xm[place] = ("zZ" if site in own.calls else "hH")[is_methylated]
            if is_methylated == is_taps:
                bases[place] = converted
        return Read(own, start, "".join(bases), "".join(xm), flag, mate_start)

    def single_reads(self, molecules, **how):
        return [self.read(own, own.start, own.end, 16 * own.is_minus, **how) for own in molecules]

    def pairs(self, molecules, **how):
        found = []
        for own in molecules:
            left, right = own.start, own.end - READ
            found.append(self.read(own, left, left + READ, 163 if own.is_minus else 99, right, **how))
            found.append(self.read(own, right, own.end, 83 if own.is_minus else 147, left, **how))
        return found

    def modified(self, own, *tags, name=None, is_duplex=False):
        """A long read's row, with MM and ML."""
        bases = self.bases[own.contig][own.start : own.end]
        groups, chances = [], []
        for prefix, is_other_strand in [("C+m?", False), ("G-m?", True)][: 1 + is_duplex]:
            on_g = own.is_minus != is_other_strand
            sites = [own.start + at - on_g for at, base in enumerate(bases) if base == "CG"[on_g]]
            sites = sites[::-1] if own.is_minus else sites
            listed = [number for number, site in enumerate(sites) if site in own.calls]
            skips = [number - before - 1 for before, number in zip([-1, *listed], listed, strict=False)]
            groups.append(prefix + "".join(f",{skip}" for skip in skips) + ";")
            chances += [250 if own.calls[sites[number]] else 5 for number in listed]
        read = Read(own, own.start, bases, "", 16 * own.is_minus)
        return read.row(
            "MM:Z:" + "".join(groups), "ML:B:C" + "".join(f",{n}" for n in chances), *tags, name=name
        )

    def sam(self, path, rows, *more_header):
        header = [
            ["@HD", "VN:1.6"],
            *(["@SQ", f"SN:{name}", f"LN:{len(own)}"] for name, own in self.bases.items()),
        ]
        return write(path, [*header, *more_header, *rows])

    def pat(self, path, molecules, shift=0):
        rows = [
            (
                own.contig,
                self.index[own.contig, min(own.calls)] + shift,
                "".join("TC"[v] for v in own.calls.values()),
                1,
            )
            for own in molecules
            if own.calls
        ]
        return write(path, sorted((row for row in rows if row[1] > 0), key=lambda row: row[1]))

    def expected(self, molecules):
        """What a store should hold, in the form of `helpers.stored`."""
        blocks = {(contig, own[0] // SPACING): own for contig, own, _ in self.markers}
        found = Counter()
        for own in molecules:
            block = blocks[own.contig, (own.start + own.end) // 2 // SPACING]
            if sites := tuple(site for site in own.calls if block[0] <= site <= block[-1]):
                found[block[0], sites, "".join("TC"[own.calls[site]] for site in sites)] += 1
        return found


def by_strand(molecules):
    """(contig, site, whether on the minus strand, methylated, unmethylated), in order."""
    counts = Counter(
        (own.contig, site, own.is_minus, call) for own in molecules for site, call in own.calls.items()
    )
    keys = sorted({key[:3] for key in counts})
    return [(*key, counts[*key, True], counts[*key, False]) for key in keys]


def merged(molecules):
    return by_strand([replace(own, is_minus=False) for own in molecules])
