"""Reference data that many samples need, loaded once in each process."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Shared(Generic[Value]):
    """Like `functools.lru_cache`, except that threads wait for one load and do not each repeat it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.lock = threading.Lock()
        self.values: dict[Hashable, Value] = {}

    def get(self, key: Hashable, load: Callable[[], Value]) -> Value:
        with self.lock:
            if key not in self.values:
                if len(self.values) == self.size:
                    del self.values[next(iter(self.values))]
                self.values[key] = load()
            return self.values[key]
