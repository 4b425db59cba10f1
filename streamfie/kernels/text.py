"""Small steps over bytes, shared by the parsers.

The three intrinsics take many bytes at a step. With plain loops, a cohort's epireads take 1.4 times as long to ingest.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamfie.kernels import kernel

TAB, NEWLINE, RETURN, COMMA, DOT, ZERO = b"\t\n\r,.0"
MAX_NUMBER = 2**31 - 2
VECTOR_BYTES = 64


@intrinsic
def _load_word(_context: Any, address: Any) -> Any:
    """Eight bytes from any address, the first in the low bits."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        word = context.get_value_type(types.uint64)
        return builder.load(builder.inttoptr(arguments[0], word.as_pointer()), align=1, typ=word)

    return types.uint64(types.intp), generate


@intrinsic
def _trailing_zeros(_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(types.boolean, False))

    return types.int64(types.uint64), generate


@intrinsic
def _matches(_context: Any, address: Any, byte: Any) -> Any:
    """A bit for each of the 64 bytes at an address, set where it equals the given one."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), VECTOR_BYTES)
        lanes = ir.VectorType(ir.IntType(32), VECTOR_BYTES)
        first = builder.insert_element(vector(None), arguments[1], ir.IntType(32)(0))
        data = builder.load(builder.inttoptr(arguments[0], vector.as_pointer()), align=1, typ=vector)
        equal = builder.icmp_unsigned("==", data, builder.shuffle_vector(first, first, lanes(None)))
        return builder.bitcast(equal, ir.IntType(VECTOR_BYTES))

    return types.uint64(types.intp, types.uint8), generate


@kernel
def find_byte(text: np.ndarray, at: int, stop: int, byte: int) -> int:
    """The first place of a byte in text[at:stop], or stop."""
    while at < stop and at + VECTOR_BYTES <= len(text):
        found: int = _matches(np.intp(text.ctypes.data) + at, np.uint8(byte))
        if found:
            return min(at + _trailing_zeros(found), stop)
        at += VECTOR_BYTES
    while at < stop and text[at] != byte:
        at += 1
    return min(at, stop)


@kernel
def short_name(text: np.ndarray, at: int, stop: int) -> int:
    """text[at:stop] as a number, if it is under eight bytes long; else 0."""
    if stop - at >= 8 or at + 8 > len(text):
        return 0
    return np.int64(_load_word(np.intp(text.ctypes.data) + at) << np.uint64(64 - 8 * (stop - at))) | stop - at


@kernel
def read_number(text: np.ndarray, at: int, stop: int) -> tuple[int, int]:
    """The digits at `at` and the place after them; -1 if there are none, or too many."""
    value = 0
    first = at
    if at + 8 <= stop:
        # Up to eight digits at once: find the first other byte, then add neighbours pairwise.
        word = _load_word(np.intp(text.ctypes.data) + at) ^ np.uint64(0x3030303030303030)
        others = (word | word + np.uint64(0x7676767676767676)) & np.uint64(0x8080808080808080)
        digits = _trailing_zeros(others) >> 3
        word <<= np.uint64(64 - 8 * digits & 63)
        word = (word * np.uint64(10) + (word >> np.uint64(8))) & np.uint64(0x00FF00FF00FF00FF)
        word = (word * np.uint64(100) + (word >> np.uint64(16))) & np.uint64(0x0000FFFF0000FFFF)
        value = np.int64((word * np.uint64(10000) + (word >> np.uint64(32))) & np.uint64(0xFFFFFFFF))
        at += digits
        if digits < 8:
            return (value if digits else -1), at
    while at < stop:
        digit = np.uint8(text[np.uint64(at)] - ZERO)
        if digit > 9:
            break
        value = value * 10 + digit
        at += 1
    return (value if 0 < at - first <= 10 and value <= MAX_NUMBER else -1), at


@kernel
def split_fields(text: np.ndarray, at: int, stop: int, starts: np.ndarray) -> int:
    """Count a line's fields, up to len(starts) - 1. Field i is text[starts[i] : starts[i + 1] - 1]."""
    fields = 0
    starts[0] = at
    while at <= stop and fields < len(starts) - 1:
        at = find_byte(text, at, stop, TAB) + 1
        fields += 1
        starts[fields] = at
    return fields


@kernel
def field_number(text: np.ndarray, starts: np.ndarray, field: int) -> int:
    """A field that is one whole number, or -1."""
    stop = starts[field + 1] - 1
    value, after = read_number(text, starts[field], stop)
    return value if after == stop else -1


@kernel
def hash_bytes(text: np.ndarray, at: int, stop: int) -> np.uint64:
    """FNV-1a."""
    value = np.uint64(0xCBF29CE484222325)
    for i in range(at, stop):
        value = (value ^ np.uint64(text[np.uint64(i)])) * np.uint64(0x100000001B3)
    return value


@kernel
def first_above(keys: np.ndarray, value: int) -> int:
    """The first place in sorted keys that holds more than the value."""
    low = 0
    high = len(keys)
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] <= value:
            low = middle + 1
        else:
            high = middle
    return low
