"""Run the command line, and die as by `kill -9` just before the Nth change to the file system."""

import itertools
import multiprocessing
import os
import signal
import sys

from streamfie import cli
from streamfie.engine import checkpoint
from streamfie.results.report import figures

# Each run is forked from a process that has imported everything.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["streamfie.api.nightly"])


def _run(fatal, arguments):
    steps = itertools.count(1)

    def watch(event, given):
        is_change = event in ("os.rename", "os.link", "os.symlink", "shutil.rmtree")
        if is_change and ".cache" not in str(given) and next(steps) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    checkpoint.SECONDS_BETWEEN_SAVES = 0
    checkpoint.ROUNDS_BETWEEN_GATHERS = 5
    figures.render = lambda *_: b""  # it would take most of the time
    sys.addaudithook(watch)
    sys.exit(cli.run(arguments))


def killed_at(step, *arguments):
    """The exit status: -9, unless the command had fewer steps."""
    process = CONTEXT.Process(target=_run, args=(step, [*map(str, arguments), "--quiet"]))
    process.start()
    process.join()
    return process.exitcode
