"""Tell from a file's header and first records how its aligner writes, and which settings suit it."""

import re
from dataclasses import dataclass

import numpy as np

from streamfie.errors import InputError
from streamfie.kernels import bam, bam_dialects, bam_record
from streamfie.kernels.modifications import CERTAIN
from streamfie.readers import cpgs
from streamfie.readers.bam.records import Header
from streamfie.readers.scan import Records
from streamfie.readers.source import Source

# BISCUIT's defaults.
SHORT_READ_MAPQ = 40
SHORT_READ_BASE_QUALITY = 20
SHORT_READ_TRIM = 3
# That of wgbstools. Bismark gives a read with any second hit at most 39, however poor that hit is.
LENIENT_MAPQ = 10
# An XM tag either follows the bases or is their opposite. Sequencing errors change both alike.
MOST_XM_AT_ODDS = 0.1
LEAST_XM_LETTERS = 50


@dataclass(frozen=True)
class Dialect:
    settings: bam.Settings
    inverts_calls: bool
    declares_chemistry: (
        bool  # its tags show that it is TAPS or 5-base, so the bases need not be checked for that
    )

    @staticmethod
    def of(source: Source, header: Header, records: Records, has_list: bool) -> "Dialect":
        options = source.options
        votes = np.zeros(bam_dialects.N_VOTES, np.int64)
        bam_dialects.vote(records.data, records.rows, np.zeros((len(bam_record.TAGS), 2), np.int64), votes)
        method = _method(source, votes, has_list)
        is_long = method == bam.MM_TAGS
        is_five_base = not is_long and _has_inverted_bases(source, votes)
        command = _bismark_command(header)
        is_bismark = command is not None or (
            votes[bam_dialects.WITH_XM] and not votes[bam_dialects.WITH_SCORE]
        )
        trims = options.trims(0 if is_long else SHORT_READ_TRIM)
        if re.search(r"\s--?non_?dir", command or "") and trims[:2] != trims[2:]:
            source.account.note(
                "Bismark's flags hide which mate a non-directional read is, so both get the longer --trim"
            )
            trims = (max(trims[0], trims[2]), max(trims[1], trims[3])) * 2
        if not is_long and "mod_threshold" in options.changed():
            source.account.note("--mod-threshold is not used, since the reads have no MM tags")
        settings = bam.Settings(
            method=method,
            min_mapq=_given_or(options.min_mapq, LENIENT_MAPQ if is_long or is_bismark else SHORT_READ_MAPQ),
            min_base_quality=_given_or(options.min_base_quality, 0 if is_long else SHORT_READ_BASE_QUALITY),
            trims=trims,
            least_chance=int(np.ceil(options.mod_threshold * CERTAIN)),
            keeps_duplicates=options.keep_duplicates,
            is_taps=options.taps or is_five_base,
            # Bismark flags read 1 of a PBAT pair as the second, and only its command line says so.
            has_swapped_mates=bool(re.search(r"\s--?pbat\b", command or "")),
            # abismal up to 3.3, and `dnmtools format`, leave a reverse read's bases as they were sequenced.
            has_unreversed_bases=bool(votes[bam_dialects.UNREVERSED] > votes[bam_dialects.IN_ORDER]),
        )
        is_xm_true = method == bam.XM_TAG and is_five_base
        return Dialect(settings, settings.is_taps and not is_xm_true, is_five_base)


def _given_or(given: int | None, default: int) -> int:
    return default if given is None else given


def _bismark_command(header: Header) -> str | None:
    line = re.search(r"(?im)^@PG\t(?:.*\t)?(?:ID|PN):bismark\b.*", header.text)
    return line[0] if line else None


def _method(source: Source, votes: np.ndarray, has_list: bool) -> int:
    if votes[bam_dialects.WITH_MM]:
        if source.options.taps:
            raise InputError(f"{source.path}: its MM tags give methylation directly. Leave out --taps.")
        return bam.MM_TAGS
    if has_list:
        return bam.CONVERSION
    if votes[bam_dialects.WITH_XO]:
        raise cpgs.needed(source, "it is BS-Seeker2's, whose XM tags are not Bismark's")
    if not votes[bam_dialects.WITH_XM]:
        raise cpgs.needed(source, "its reads have no XM or MM tags")
    return bam.XM_TAG


def _has_inverted_bases(source: Source, votes: np.ndarray) -> bool:
    """Whether XM calls the converted cytosines methylated, as for Illumina's 5-base chemistry."""
    as_bisulfite = votes[bam_dialects.XM_AS_BISULFITE]
    as_taps = votes[bam_dialects.XM_AS_TAPS]
    letters = as_bisulfite + as_taps
    if letters >= LEAST_XM_LETTERS and min(as_bisulfite, as_taps) > MOST_XM_AT_ODDS * letters:
        raise InputError(
            f"{source.path}: its XM tags agree with its bases at {as_bisulfite / letters:.0%} of the cytosines, so "
            "they are not as Bismark writes them. Remove them (samtools view -x XM), and give --fasta."
        )
    return bool(as_taps > as_bisulfite and votes[bam_dialects.XM_ON_KEPT_BASE])
