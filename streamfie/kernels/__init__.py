"""Compiled loops over arrays. This module alone sets numba's options."""

import contextlib
import os
import pickle
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba


def _cache_folder() -> str:
    """A folder outside the install, named for the kernels' source.

    numba notices a change to a kernel's own file, but not to a kernel that it calls.
    """
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    name = f"streamfie/kernels-{zlib.crc32(source):08x}-{numba.config.BOUNDSCHECK or 0}"
    home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = os.path.join(os.path.expanduser(home), name)
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return _PRIVATE.setdefault("folder", tempfile.TemporaryDirectory(prefix="streamfie-")).name
    return folder


def _is_whole(path: Path) -> bool:
    """numba's files end as a pickle does. Parsing them all would add a fifth to every command's start."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - 1, 0))
        return file.read() == pickle.STOP
    return True


def _drop_damaged(folder: str) -> None:
    """A crash or a full disk can cut a cached kernel short, and numba would fail on it for ever."""
    for path in Path(folder).glob("*/*.nb[ic]"):
        if not _is_whole(path):
            path.unlink(missing_ok=True)


_PRIVATE: dict[str, tempfile.TemporaryDirectory[str]] = {}
_CACHE_FOLDER = _cache_folder()
_drop_damaged(_CACHE_FOLDER)


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    # Callers allocate, so kernels need no reference counts. With them, a cohort's ingest takes 1.3 times as long.
    compile_lazily = numba.njit(
        cache=True, nogil=True, error_model="numpy", _nrt=False, forceinline=True, **options
    )

    def decorate(function: Callable[..., Any]) -> Any:
        # numba reads this setting as it decorates; other users of numba keep theirs.
        theirs = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = _CACHE_FOLDER
        try:
            return compile_lazily(function)
        finally:
            numba.config.CACHE_DIR = theirs

    return decorate


kernel = _compiler()
# Sums may be reordered, which lets them use vector instructions. The order is fixed for a given CPU.
vector_kernel = _compiler(fastmath={"reassoc", "contract", "nsz"})
