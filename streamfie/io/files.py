"""Paths, local or remote, and whole-or-nothing writes."""

import contextlib
import fnmatch
import glob
import json
import os
import re
import shutil
import tempfile
import urllib.parse
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamfie.core.hashing import digest
from streamfie.errors import InputError, UsageError
from streamfie.io import remote

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"
PROBE_BYTES = 1 << 16


class MissingFileError(InputError):
    """A file that cannot be opened, as opposed to one with bad content."""


def is_s3(path: str) -> bool:
    return path.startswith("s3://")


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def is_remote(path: str) -> bool:
    return is_s3(path) or is_http(path)


def absolute(path: PathLike, start: str = "") -> str:
    """The path as every worker can use it. A relative path begins at the folder `start`."""
    path = os.fspath(path)
    if is_remote(path):
        return path.rstrip("/")
    if scheme := re.match(r"\w+://", path):
        raise UsageError(f"{scheme[0]} addresses are not supported. Use a path, s3://, http:// or https://.")
    if is_remote(start) and not os.path.isabs(path):
        protocol, _, rest = start.partition("://")
        return f"{protocol}://{os.path.normpath(join(rest, path))}"
    return os.path.abspath(os.path.join(start, os.path.expanduser(path)))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def split(path: str) -> tuple[str, str]:
    """The folder and the file's name, without an address's query."""
    folder, name = os.path.split(path.partition("?")[0] if is_http(path) else path)
    return folder, urllib.parse.unquote(name) if is_http(path) else name


def with_suffix(path: str, suffix: str) -> str:
    address, mark, query = path.partition("?") if is_http(path) else (path, "", "")
    return address + suffix + mark + query


def exists(path: str) -> bool:
    if is_s3(path):
        system, key = remote.s3(path)
        return bool(system.get_file_info(key).is_file)
    if is_http(path):
        try:
            remote.HttpFile(path)
        except FileNotFoundError:
            return False
        return True
    return os.path.exists(path)


def may_be_read(path: str) -> bool:
    """For a file that can be done without. S3 denies access to an absent one, unless the bucket may be listed."""
    try:
        return exists(path)
    except OSError as error:
        if is_s3(path) and "ACCESS_DENIED" in str(error):
            return False
        raise


def is_file(path: str) -> bool:
    return exists(path) if is_remote(path) else os.path.isfile(path)


def is_same(path: str, other: str) -> bool:
    """Whether two paths are one file, through any links."""
    try:
        return path == other or os.path.samefile(path, other)
    except (OSError, ValueError):
        return False


def _below(folder: str, recursive: bool) -> list[str]:
    from pyarrow.fs import FileSelector

    system, key = remote.s3(folder)
    return [
        f"s3://{info.path}"
        for info in system.get_file_info(FileSelector(key, allow_not_found=True, recursive=recursive))
    ]


def list_folder(folder: str) -> list[str]:
    if is_s3(folder):
        return sorted(map(os.path.basename, _below(folder, recursive=False)))
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def matching(pattern: str) -> list[str]:
    """The files that a pattern with *, ** or ? names."""
    if not is_s3(pattern):
        return sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
    found = _below(os.path.dirname(re.split(r"[*?\[]", pattern)[0]), recursive=True)
    depths = {pattern.count("/")} if "**" not in pattern else range(1000)
    return sorted(
        path
        for path in found
        if fnmatch.fnmatchcase(path, pattern.replace("**/", "*")) and path.count("/") in depths
    )


def remove(path: str) -> None:
    if not is_s3(path):
        Path(path).unlink(missing_ok=True)
    elif exists(path):
        system, key = remote.s3(path)
        system.delete_file(key)


def remove_folder(path: str) -> None:
    if not is_s3(path):
        shutil.rmtree(path, ignore_errors=True)
    elif list_folder(path):
        system, key = remote.s3(path)
        system.delete_dir(key)


def open_input(path: str) -> pa.NativeFile:
    try:
        if is_s3(path):
            system, key = remote.s3(path)
            return system.open_input_file(key)
        return remote.HttpFile(path) if is_http(path) else pa.OSFile(path)
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno else error
        raise MissingFileError(f"{path}: cannot open the file ({cause}). Check the path.") from error


def read_bytes(path: str) -> bytes:
    with open_input(path) as file:
        return file.read()


def read_json(path: str) -> Any:
    try:
        return json.loads(read_bytes(path))
    except ValueError as error:
        raise InputError(f"{path}: damaged JSON ({error}). Restore the file or delete it.") from error


def local_copy(path: str, scratch: str) -> str:
    """For libraries that need a file on disk."""
    if not is_remote(path):
        return path
    copy = os.path.join(scratch, uuid.uuid4().hex)
    with open_input(path) as source, open(copy, "wb") as target:
        shutil.copyfileobj(source, target, 1 << 24)
    return copy


def modified(path: str) -> float:
    """Seconds since the epoch; 0 if a server does not say."""
    if is_s3(path):
        system, key = remote.s3(path)
        return (system.get_file_info(key).mtime_ns or 0) / 1e9
    return remote.HttpFile(path).modified if is_http(path) else os.stat(path).st_mtime


def _ends(file: pa.NativeFile) -> str:
    size = file.size()
    return digest(size, file.read_at(PROBE_BYTES, 0), file.read_at(PROBE_BYTES, max(size - PROBE_BYTES, 0)))


def probe(path: str) -> str:
    """A fingerprint of a file's size and both of its ends, without reading it all."""
    with open_input(path) as file:
        return _ends(file)


def stamp(path: str) -> str:
    """The same with its time, so that it changes whenever the file does."""
    return probe_and_stamp(path)[1]


def probe_and_stamp(path: str) -> tuple[str, str]:
    with open_input(path) as file:
        ends = _ends(file)
        return ends, digest(ends, (file.version, file.modified) if is_http(path) else modified(path))


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yield a local path to write; it becomes `path` only if the block succeeds."""
    if is_http(path):
        raise UsageError(f"{path}: cannot write over HTTP. Use a path or s3://.")
    folder, name = (tempfile.gettempdir(), "streamfie") if is_s3(path) else os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    # Attempts may overlap, so each writes under a fresh name.
    partial = os.path.join(folder, f".{name[:120]}.{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
    try:
        yield partial
        if is_s3(path):
            system, key = remote.s3(path)
            # One call sends it all, so an interruption cannot commit a part.
            content = Path(partial).read_bytes()
            upload = system.open_output_stream(key, compression=None)
            upload.write(content)
            upload.close()
            return
        with open(partial, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        remove(partial)


def write_bytes(path: str, data: bytes) -> None:
    with replacing(path) as partial:
        Path(partial).write_bytes(data)


def touch(path: str) -> None:
    """Make an empty file, with no temporary one that a kill could leave."""
    if is_remote(path):
        write_bytes(path, b"")
        return
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        Path(path).touch()
    except OSError as error:
        raise _cannot_write(os.path.dirname(path), error) from error


def _cannot_write(path: str, error: OSError) -> OSError:
    return OSError(
        f"{path}: cannot write there ({error.strerror or error}). Check the space and permissions."
    )


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode()
