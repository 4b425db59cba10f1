"""What every kind of workers can do, and the two kinds that live in this process."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any, TypeVar

from streamfie.errors import ClusterError, InputError, StreamfieError, describe
from streamfie.io import files
from streamfie.io.progress import track

Item = TypeVar("Item")
Handle = Any  # a value that stays on its worker until it is gathered


class Workers:
    """Runs tasks on the calling thread. Subclasses spread the same calls over threads or a cluster."""

    count = 1

    def __init__(self, memory: int = 0) -> None:
        self.memory = memory

    def require_visible(self, paths: Sequence[str]) -> None:
        """Refuse to go on if some worker cannot see these files."""

    def share(self, value: Any) -> Handle:
        """Send a value once, for many tasks to use."""
        return value

    def start(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Handle]:
        """Like `map`. Arguments may be handles; a task runs where its largest handle lives."""
        return list(map(function, *arguments))

    def gather(self, handles: list[Handle]) -> list[Any]:
        return handles

    def each(
        self, function: Callable[..., Any], items: Sequence[Item], *shared: Any
    ) -> Iterator[tuple[Item, Any]]:
        """Yield (item, function(item, *shared)) as they finish. A task that fails yields a `Failure`."""
        return ((item, guarded(function, item, *shared)) for item in items)

    def all(
        self, function: Callable[..., Any], items: Sequence[Item], *shared: Any, label: str, unit: str
    ) -> list[Any]:
        """The same in the items' order, with progress. A task that fails ends the job."""
        numbered = list(enumerate(items))
        done = [None] * len(items)
        outcomes = self.each(_on_numbered, numbered, function, *shared)
        for (number, _), outcome in track(outcomes, len(items), label, unit):
            if isinstance(outcome, Failure):
                raise StreamfieError(outcome.message)
            done[number] = outcome
        return done


def _on_numbered(numbered: tuple[int, Any], function: Callable[..., Any], *shared: Any) -> Any:
    return function(numbered[1], *shared)


class Failure:
    """What is left of a task's exception."""

    def __init__(self, error: BaseException) -> None:
        self.is_bad_data = type(error) is not files.MissingFileError and isinstance(error, InputError)
        self.message = describe(error)


def guarded(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except ClusterError:
        raise
    except Exception as error:
        logging.getLogger("streamfie").debug("A task failed", exc_info=True)
        return Failure(error)


class Threads(Workers):
    """Kernels, inflating, BLAS and Parquet all release the interpreter lock."""

    def __init__(self, memory: int, pool: futures.ThreadPoolExecutor, count: int) -> None:
        super().__init__(memory)
        self.pool = pool
        self.count = count

    def start(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Handle]:
        return list((self.pool.map if len(arguments[0]) > 1 else map)(function, *arguments))

    def each(
        self, function: Callable[..., Any], items: Sequence[Item], *shared: Any
    ) -> Iterator[tuple[Item, Any]]:
        running = {self.pool.submit(guarded, function, item, *shared): item for item in items}
        return ((running.pop(future), future.result()) for future in futures.as_completed(list(running)))
