"""Faults that a user can mend. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable


class StreamfieError(Exception):
    """A fault whose message gives the place, the cause and the remedy."""


class InputError(StreamfieError):
    """Bad or unusable data."""


class UsageError(StreamfieError):
    """Options that are invalid, alone or together."""


class ClusterError(StreamfieError):
    """Workers are missing, mismatched or keep dying."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> UsageError:
    """The error for a misspelt name, offering the nearest valid one."""
    names = {known.casefold(): known for known in valid}
    nearest = difflib.get_close_matches(name.casefold(), names, n=1, cutoff=0.5)
    hint = f"Did you mean {names[nearest[0]]!r}?" if nearest else f"Choose from {some(names.values(), 40)}."
    return UsageError(f"Unknown {kind} {name!r}. {hint}")


def some(items: Iterable[object], most: int = 3) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def describe(error: BaseException) -> str:
    """One line for a table or the terminal."""
    text = " ".join(str(error).split())
    expected = isinstance(error, StreamfieError | OSError)
    return text if expected else f"unexpected {type(error).__name__}: {text[:300]}"
