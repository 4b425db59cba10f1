"""Locks and scratch folders that name their process, so that a killed one holds nothing for long.

They need only files, which every file system and S3 have. Lustre and some NFS mounts have no `flock`.
"""

import contextlib
import os
import random
import re
import socket
import time
import uuid
from collections.abc import Iterator

from streamfie.core import hashing
from streamfie.errors import StreamfieError
from streamfie.io import files

LOCK = ".streamfie-lock-"
SCRATCH = ".references-"
# A process on another machine cannot be seen. It is taken for dead when its lock, or its scratch, is this old.
LOCK_SECONDS = 60.0
SCRATCH_SECONDS = 2 * 24 * 3600.0
LONGEST_WAIT = 5 * LOCK_SECONDS
POLL_SECONDS = 0.05


def _machine() -> str:
    """Containers may share a name and not their processes."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return hashing.digest(socket.gethostname(), namespace)[:12]


def _owned(folder: str, prefix: str) -> str:
    return files.join(folder, f"{prefix}{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:8]}")


def _is_abandoned(path: str, now: float, lifetime: float) -> bool:
    try:
        if local := re.search(rf"-{_machine()}-(\d+)-\w+$", path):
            os.kill(int(local[1]), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass  # it lives, and is another user's
    try:
        return now - files.modified(path) > lifetime
    except FileNotFoundError:
        return True


def _named(folder: str, prefix: str) -> list[str]:
    return [files.join(folder, name) for name in files.list_folder(folder) if name.startswith(prefix)]


def _attempts(folder: str) -> Iterator[None]:
    deadline = time.monotonic() + LONGEST_WAIT
    while time.monotonic() < deadline:
        yield
        time.sleep(random.uniform(0, 2 * POLL_SECONDS))
    raise StreamfieError(f"{folder}: other runs have kept it busy for {LONGEST_WAIT:g} s. Run again later.")


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """Write a ticket, and go ahead if it is the only one. Of two that meet, both step back and try again."""
    ticket = _owned(folder, LOCK)
    for _ in _attempts(folder):
        files.touch(ticket)
        try:
            now = files.modified(ticket)  # by the storage's own clock
            for other in _named(folder, LOCK):
                if _is_abandoned(other, now, LOCK_SECONDS):
                    files.remove(other)
            if _named(folder, LOCK) == [ticket]:
                yield
                return
        finally:
            files.remove(ticket)


def wait_until_unlocked(folder: str) -> None:
    """For readers, who may not be allowed to write a ticket."""
    for _ in _attempts(folder):
        if all(_is_abandoned(ticket, time.time(), LOCK_SECONDS) for ticket in _named(folder, LOCK)):
            return


@contextlib.contextmanager
def scratch_in(folder: str) -> Iterator[str]:
    """A folder that workers can see, removed afterwards. Those that killed runs left there go too."""
    for other in _named(folder, SCRATCH):
        if not files.is_s3(other) and _is_abandoned(other, time.time(), SCRATCH_SECONDS):
            files.remove_folder(other)
    scratch = _owned(folder, SCRATCH)
    try:
        yield scratch
    finally:
        files.remove_folder(scratch)
