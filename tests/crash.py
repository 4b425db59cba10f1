"""Run the command line, and die as by `kill -9` just before the Nth change to the file system."""

import itertools
import os
import signal
import sys

from streamfie import cli
from streamfie.engine import checkpoint

steps, fatal = itertools.count(1), int(sys.argv[1])
checkpoint.SECONDS_BETWEEN_SAVES, checkpoint.ROUNDS_BETWEEN_GATHERS = 0, 5


def watch(event, arguments):
    if (
        event in ("os.rename", "os.link", "os.symlink", "shutil.rmtree")
        and ".cache" not in str(arguments)
        and next(steps) == fatal
    ):
        os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(watch)
sys.exit(cli.run(sys.argv[2:]))
