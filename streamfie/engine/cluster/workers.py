"""What every kind of workers can do."""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

from streamfie.engine.cluster.budget import Budget
from streamfie.errors import ClusterError, InputError, StreamfieError, describe
from streamfie.io import files
from streamfie.io.progress import track

Item = TypeVar("Item")
Handle = Any  # a value that stays on its worker until it is gathered


class Workers:
    """Runs tasks on the calling thread. Subclasses spread the same calls over threads or a cluster."""

    are_elsewhere = False  # in other processes, to which values must be sent

    def __init__(self, budget: Budget, count: int = 1) -> None:
        self.budget = budget
        self._count = count

    @staticmethod
    def alone(memory: int) -> "Workers":
        """For a task that does all of its work itself."""
        return Workers(Budget(memory))

    @property
    def count(self) -> int:
        """Those that are there now."""
        return self._count

    @property
    def lost(self) -> frozenset[str]:
        """Those that are stuck, whose results must be made again."""
        return frozenset()

    @property
    def memory(self) -> int:
        """What each has to work in."""
        return self.budget.working

    def beside(self, held: int, least: int, what: str) -> Self:
        """The same workers, with the memory that is left; see `Budget.beside`."""
        same = copy.copy(self)
        same.budget = self.budget.beside(held, least, what)
        return same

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
