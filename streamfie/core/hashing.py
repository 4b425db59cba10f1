"""Fingerprints of content."""

import hashlib
import json
from typing import Any

import numpy as np

ROWS_AT_ONCE = 4096


def digest(*parts: Any) -> str:
    """A fingerprint of bytes, arrays and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        if (
            isinstance(part, np.ndarray) and part.dtype == np.float32
        ):  # holding numbers compactly changes nothing
            state.update(b"%d:" % (2 * part.nbytes))
            for first in range(0, len(part), ROWS_AT_ONCE):
                state.update(np.ascontiguousarray(part[first : first + ROWS_AT_ONCE], np.float64).data)
            continue
        if isinstance(part, np.ndarray):
            part = np.ascontiguousarray(part).reshape(-1).view(np.uint8).data
        data = (
            part
            if isinstance(part, bytes | memoryview)
            else json.dumps(part, sort_keys=True, default=str).encode()
        )
        state.update(b"%d:" % len(data))
        state.update(data)
    return state.hexdigest()[:24]
