"""Compressed input: BGZF block by block, and any plain, gzip or BGZF file as a checked stream."""

import contextlib
import gzip
import io
import struct
import zlib
from collections.abc import Generator, Iterable
from typing import Any, BinaryIO

import deflate
import pyarrow as pa

from streamfie.errors import InputError
from streamfie.io import files

EOF_BLOCK = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
HEADER_BYTES = 18
MAX_BLOCK_BYTES = 1 << 16
WRITTEN_BLOCK_BYTES = 0xFF00
STREAM_BYTES = 1 << 20


def is_bgzf(head: bytes | memoryview) -> bool:
    return head[:4] == EOF_BLOCK[:4] and head[10:16] == EOF_BLOCK[10:16]


class NoBlockError(InputError):
    """No block begins where one should: the file is corrupt, or the offset came from a stale index."""


class Blocks:
    """A BGZF file that ends as it should. Each block is checked against its CRC as it is read."""

    def __init__(self, path: str, file: pa.NativeFile) -> None:
        self.path = path
        self.file = file
        self.data_end = file.size() - len(EOF_BLOCK)
        if file.read_at(len(EOF_BLOCK), max(self.data_end, 0)) != EOF_BLOCK:
            raise InputError(
                f"{path}: the file is truncated (it lacks the BGZF end-of-file marker). Copy it again."
            )

    def _raw(self, offset: int, size: int) -> memoryview:
        return memoryview(self.file.read_at(size, offset) if 0 <= offset <= self.data_end else b"")

    def size_at(self, offset: int) -> int:
        """Of the block there."""
        return int.from_bytes(self._raw(offset, HEADER_BYTES)[16:], "little") + 1

    def inflate(self, offset: int, size: int = MAX_BLOCK_BYTES) -> tuple[bytes, int]:
        """The content of the whole blocks in `size` bytes from an offset, and the offset after them."""
        raw = self._raw(offset, size)
        at = 0
        content: list[bytearray] = []
        while at + HEADER_BYTES <= len(raw) and len(content) < 64:
            stop = at + (raw[at + 16] | raw[at + 17] << 8) + 1
            if stop > len(raw):
                break
            try:
                content.append(deflate.gzip_decompress(raw[at:stop], MAX_BLOCK_BYTES))
            except (deflate.DeflateError, ValueError):
                raise self.fault(offset + at) from None
            at = stop
        if not at:
            raise self.fault(offset)
        return b"".join(content), offset + at

    def fault(self, offset: int) -> InputError:
        if not is_bgzf(self._raw(offset, HEADER_BYTES)):
            return NoBlockError(f"{self.path}: corrupt BGZF block header at byte {offset:,}. Copy it again.")
        return InputError(
            f"{self.path}: corrupt BGZF block at byte {offset:,} (it fails its checksum). Copy it again."
        )


class _Raw(io.RawIOBase):
    """Lets gzip's small reads be buffered, which matters when each is a request."""

    def __init__(self, file: pa.NativeFile) -> None:
        self.file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def stream(path: str, step: int = STREAM_BYTES) -> Generator[bytes, None, None]:
    """The whole content of a file in pieces, inflated if it is compressed. step: how much of BGZF to read at once."""
    with files.open_input(path) as file:
        head = file.read_at(HEADER_BYTES, 0)
        if is_bgzf(head):
            blocks = Blocks(path, file)
            offset = 0
            while offset < blocks.data_end:
                data, offset = blocks.inflate(offset, step if offset else MAX_BLOCK_BYTES)
                yield data
            return
        file.seek(0)
        source = (
            gzip.GzipFile(fileobj=io.BufferedReader(_Raw(file), STREAM_BYTES))
            if head[:2] == EOF_BLOCK[:2]
            else file
        )
        try:
            while piece := source.read(STREAM_BYTES):
                yield piece
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path}: the gzip file is truncated or corrupt. Copy it again.") from error


def head(path: str, size: int = 1 << 16) -> bytes:
    """At least the first `size` bytes of the content, or all of it."""
    data = []
    with contextlib.closing(stream(path, MAX_BLOCK_BYTES)) as pieces:
        while size > 0 and (piece := next(pieces, None)) is not None:
            data.append(piece)
            size -= len(piece)
    return b"".join(data)


def write(file: BinaryIO, pieces: Iterable[bytes | memoryview], level: int = 6) -> None:
    """Write the pieces as one BGZF stream."""
    for piece in pieces:
        view = memoryview(piece)
        for start in range(0, len(view), WRITTEN_BLOCK_BYTES):
            data = view[start : start + WRITTEN_BLOCK_BYTES]
            body = deflate.deflate_compress(data, level)
            file.write(EOF_BLOCK[:16] + struct.pack("<H", len(body) + 25) + body)
            file.write(struct.pack("<II", deflate.crc32(data), len(data)))
    file.write(EOF_BLOCK)
