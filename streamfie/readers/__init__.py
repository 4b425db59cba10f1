"""Readers: from the files that users have to `Fragments`."""

import contextlib
import re

from streamfie.core.registry import named, registered
from streamfie.errors import InputError, unknown_name
from streamfie.io import files
from streamfie.io.layout import sniff
from streamfie.readers.source import Format, Head

# Each is a module of `formats`, with a `FORMATS` tuple. The first format that recognises a file reads it.
MODULES = (
    "bam",
    "wgbstools",
    "epibed",
    "epiread",
    "matrix",
    "bedmethyl",
    "cytosines",
    "intervals",
)
FORMATS: dict[str, Format] = registered(f"{__name__}.formats", MODULES, "FORMATS")
# Any table may have these.
PLAIN_SUFFIXES = (".bed", ".txt", ".tsv", ".csv", ".gz", ".bgz")


def name_of(path: str) -> str:
    """A file's name, less the suffixes of any format."""
    name = files.split(path)[1]
    suffixes = [*PLAIN_SUFFIXES]
    for entry in FORMATS.values():
        own = [suffix for suffix in entry.suffixes if suffix.lower() in name.lower()]
        if own and (not entry.has_common_suffixes or _is_in(path, entry)):
            suffixes += own
    return re.sub(f"({'|'.join(map(re.escape, suffixes))})+$", "", name, flags=re.IGNORECASE) or name


def _is_in(path: str, entry: Format) -> bool:
    try:
        return entry.recognises(Head(path))
    except (InputError, OSError):
        return False  # reading it will say why


def format_named(name: str) -> Format:
    if entry := named(name, FORMATS):
        return entry
    raise unknown_name("format", name, FORMATS)


def recognise(head: Head, name: str | None = None) -> Format:
    if not head.data.strip():
        raise InputError(f"{head.path}: the file is empty. Check the step that made it.")
    if name:
        return format_named(name)
    for entry in FORMATS.values():
        if entry.recognises(head):
            return entry
    sniff(head.path, 2, what="reads or counts")  # names a wrong encoding, or a lack of rows
    first_line = (
        head.lines[min(head.heading_lines, len(head.lines) - 1)][:120].decode(errors="replace").rstrip()
    )
    raise InputError(
        f"{head.path}: the format is not recognised: streamfie does not read rows like {first_line!r}. "
        f"Give a sample sheet with --samples; otherwise name the format with --format ({', '.join(FORMATS)})."
    )


def samples_in(path: str) -> list[str] | None:
    """The names of a file's samples, if it holds several."""
    for entry in FORMATS.values():
        if entry.samples and _is_in(path, entry):
            with contextlib.suppress(InputError):  # reading it will say why
                return entry.samples(Head(path))
    return None
