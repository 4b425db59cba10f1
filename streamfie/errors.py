"""Faults that a user can mend. The command line prints them without a traceback."""

import difflib
import re
from collections.abc import Iterable
from typing import Any


class StreamfieError(Exception):
    """A fault whose message gives the place, the cause and the remedy."""


class InputError(StreamfieError):
    """Bad or unusable data."""


class UsageError(StreamfieError):
    """Options that are invalid, alone or together."""


class ClusterError(StreamfieError):
    """The scheduler or the workers are missing, stuck or mismatched. This ends a run."""


class TaskKillsWorkersError(StreamfieError):
    """This costs only the task's own sample."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> UsageError:
    """The error for a misspelt name, offering the nearest valid one."""
    names = {known.casefold(): known for known in valid}
    begun = [known for known in names if name and known.startswith(name.casefold())]
    nearest = sorted(begun, key=len) or difflib.get_close_matches(name.casefold(), names, n=1, cutoff=0.5)
    hint = f"Did you mean {names[nearest[0]]!r}?" if nearest else f"Choose from {some(names.values(), 40)}."
    return UsageError(f"Unknown {kind} {name!r}. {hint}")


def some(items: Iterable[object], most: int = 3) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def redact(text: str) -> str:
    """Without the passwords and signatures of any addresses in it."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s\"]*[^\s\":,.)]", r"\1", text)


def redacted(value: Any) -> Any:
    """Addresses that streamfie opens, alone or in a JSON value. Users' names and metadata are never passed."""
    if isinstance(value, dict):
        return {key: redacted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item) for item in value]
    return redact(value) if isinstance(value, str) and "://" in value else value


def describe(error: BaseException) -> str:
    """One line for a table or the terminal."""
    text = redact(" ".join(str(error).split()))
    expected = isinstance(error, StreamfieError | OSError)
    return text if expected else f"unexpected {type(error).__name__}: {text[:300]}"
