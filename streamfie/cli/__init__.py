"""The command line: parse, call one function, print. Heavy libraries load only when a command runs."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence

import click

from streamfie.cli import atlas, pipeline, store, tools
from streamfie.errors import StreamfieError, UsageError, describe
from streamfie.io.progress import log
from streamfie.version import __version__

BAD_DATA = 1
BAD_USAGE = 2
INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="streamfie")
def cli() -> None:
    """Estimate cell type proportions from DNA methylation reads, for whole cohorts."""


for command in (*pipeline.COMMANDS, *atlas.COMMANDS, *store.COMMANDS, *tools.COMMANDS):
    cli.add_command(command)


def run(arguments: Sequence[str]) -> int:
    """Run a command and return its exit status."""
    handler = logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        return cli.main(list(arguments), "streamfie", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        log.error("Interrupted. Nothing stored is lost: run the same command again.")
        return INTERRUPTED
    except Exception as error:
        log.debug("Traceback", exc_info=True)
        hint = "" if isinstance(error, StreamfieError | OSError) else " (--debug shows where)"
        log.error("Error: %s%s", describe(error), hint)
        return BAD_USAGE if isinstance(error, UsageError) else BAD_DATA
    finally:
        log.removeHandler(handler)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # workers are the parallelism
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # one pool of freed memory, and not two
    gc.set_threshold(200_000)  # importing numba makes many objects, and no garbage
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = run(sys.argv[1:])
    if status == INTERRUPTED:
        os._exit(status)  # do not wait for worker threads
    gc.freeze()
    sys.exit(status)
