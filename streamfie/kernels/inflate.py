"""libdeflate, called from kernels: a scan then crosses many blocks without the interpreter lock.

The `deflate` package does not declare these symbols, so its version is capped. Through its Python functions,
a cohort's ingest takes 1.4 times as long on two threads.
"""

import ctypes
import weakref

import numpy as np
from deflate import _deflate
from llvmlite import binding
from numba import types

from streamfie.io.bgzf import HEADER_BYTES
from streamfie.kernels import kernel

_library = ctypes.CDLL(_deflate.__file__)
_library.libdeflate_alloc_decompressor.restype = ctypes.c_void_p
_library.libdeflate_free_decompressor.argtypes = [ctypes.c_void_p]
binding.add_symbol(
    "streamfie_gunzip", ctypes.cast(_library.libdeflate_gzip_decompress, ctypes.c_void_p).value
)
# (decompressor, input, its size, output, its room, where to put the output's size) gives 0 if the CRC holds.
_gunzip = types.ExternalFunction("streamfie_gunzip", types.int32(*[types.intp] * 6))


class Decompressor:
    """libdeflate's working memory, for one thread."""

    def __init__(self) -> None:
        self.address = _library.libdeflate_alloc_decompressor()
        weakref.finalize(self, _library.libdeflate_free_decompressor, self.address)


@kernel
def block_size(raw: np.ndarray, at: int) -> int:
    """The size of the BGZF block at raw[at], or 0 if it is not all there."""
    if at < 0 or at + HEADER_BYTES > len(raw):
        return 0
    size = (np.int64(raw[at + 16]) | np.int64(raw[at + 17]) << 8) + 1
    return size if at + size <= len(raw) else 0


@kernel
def inflate(decompressor: int, block: np.ndarray, out: np.ndarray, size: np.ndarray) -> bool:
    """Inflate a block into `out`, and put its size in size[0]. False if it is corrupt."""
    source = np.intp(block.ctypes.data)
    target = np.intp(out.ctypes.data)
    return _gunzip(decompressor, source, len(block), target, len(out), np.intp(size.ctypes.data)) == 0
