"""Input formats. A new one is a module with a `FORMATS` tuple, named in the line below."""

from streamfie.errors import InputError, unknown_name
from streamfie.io import tables
from streamfie.readers.formats import bam, counts, epibed, epiread, matrix, wgbstools
from streamfie.readers.source import Format, Head

FORMATS = {
    entry.name: entry
    for module in (bam, wgbstools, epibed, epiread, matrix, counts)
    for entry in module.FORMATS
}


def format_named(name: str) -> Format:
    for entry in FORMATS.values():
        if entry.name.casefold() == name.casefold():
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
    tables.sniff(head.path, 2, what="reads or counts")  # names a wrong encoding, or a lack of rows
    first_line = head.lines[min(head.heading_lines, len(head.lines) - 1)][:120].decode(errors="replace")
    raise InputError(
        f"{head.path}: the format is not recognised from rows like {first_line!r}. "
        f"Give a sample sheet with --samples; otherwise name the format with --format ({', '.join(FORMATS)})."
    )


def samples_in(path: str) -> list[str] | None:
    """The names of a file's samples, if it holds several."""
    head = Head(path)
    try:
        return next(
            (entry.samples(head) for entry in FORMATS.values() if entry.samples and entry.recognises(head)),
            None,
        )
    except (InputError, OSError):
        return None  # reading it will say why
