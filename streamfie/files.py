"""Paths and whole-or-nothing writes."""

import contextlib
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamfie.errors import InputError

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"
PROBE_BYTES = 1 << 16


class MissingFileError(InputError):
    """A file that cannot be opened, as opposed to one with bad content."""


def absolute(path: PathLike, start: str = "") -> str:
    """The path as every worker can use it. A relative path begins at the folder `start`."""
    return os.path.abspath(os.path.join(start, os.path.expanduser(path)))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def exists(path: str) -> bool:
    return os.path.exists(path)


def list_folder(folder: str) -> list[str]:
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def remove(path: str) -> None:
    Path(path).unlink(missing_ok=True)


def remove_folder(path: str) -> None:
    shutil.rmtree(path, ignore_errors=True)


def open_input(path: str) -> pa.NativeFile:
    try:
        return pa.OSFile(path)
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno else "it is not a regular file"
        raise MissingFileError(f"{path}: cannot open the file ({cause}). Check the path.") from error


def read_bytes(path: str) -> bytes:
    with open_input(path) as file:
        return file.read()


def read_json(path: str) -> Any:
    try:
        return json.loads(read_bytes(path))
    except ValueError as error:
        raise InputError(f"{path}: damaged JSON ({error}). Restore the file or delete it.") from error


def stamp(path: str) -> str:
    """Changes when the file does: its size, its time and both of its ends, without reading it all."""
    with open_input(path) as file:
        size = file.size()
        ends = file.read_at(PROBE_BYTES, 0) + file.read_at(PROBE_BYTES, max(size - PROBE_BYTES, 0))
    return digest(size, os.stat(path).st_mtime_ns, ends)


def digest(*parts: Any) -> str:
    """A fingerprint of bytes, arrays and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        if hasattr(part, "tobytes"):
            part = part.tobytes()
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=str).encode()
        state.update(b"%d:" % len(data))
        state.update(data)
    return state.hexdigest()[:24]


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yield a local path to write; it becomes `path` only if the block succeeds."""
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    # Attempts may overlap, so each writes under a fresh name.
    partial = os.path.join(folder, f".{name[:120]}.{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
    try:
        yield partial
        with open(partial, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        remove(partial)


def write_bytes(path: str, data: bytes) -> None:
    with replacing(path) as partial:
        Path(partial).write_bytes(data)


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode()
