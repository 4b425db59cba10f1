"""Progress: a bar on a terminal, a log line now and then elsewhere."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from streamfie.errors import redact

log = logging.getLogger("streamfie")
SECONDS_BETWEEN_LINES = 10
Item = TypeVar("Item")


def _without_secrets(record: logging.LogRecord) -> bool:
    record.msg = redact(record.getMessage())
    record.args = None
    if record.exc_info:
        record.exc_text = redact(logging.Formatter().formatException(record.exc_info))
    return True


log.addFilter(_without_secrets)


def track(items: Iterable[Item], total: int | None, label: str, unit: str = "sample") -> Iterator[Item]:
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        from tqdm import tqdm
        from tqdm.contrib.logging import logging_redirect_tqdm

        with logging_redirect_tqdm([log]):
            yield from tqdm(items, total=total, desc=label, unit=unit, leave=False)
        return
    last_line = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            log.info("%s: %d%s %ss", label, done, f" of {total}" if total else "", unit)
            last_line = time.monotonic()
