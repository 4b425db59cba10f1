"""What the benchmarks share: timing whole processes, and cohorts that are quick to make."""

import contextlib
import http.server
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
STREAMFIE = [sys.executable, "-m", "streamfie"]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mib: float  # of the process and all its children together

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.peak_mib:.0f} MiB"


def timed(*command, allow=(0,), cwd=None):
    with tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        peak = 0
        process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=errors, cwd=cwd)
        polls = 0
        family = [process]
        while process.poll() is None:
            try:
                if polls % 100 == 99:
                    family = [process, *process.children(recursive=True)]
                if polls % 5 == 0:
                    peak = max(peak, sum(member.memory_info().rss for member in family))
            except psutil.Error:
                pass
            polls += 1
            time.sleep(0.004)
        seconds = time.perf_counter() - began
        errors.seek(0)
        if process.returncode not in allow:
            sys.exit(f"{command[:6]} exited with {process.returncode}:\n{errors.read().decode()[-2000:]}")
    return Cost(seconds, peak / 2**20)


def streamfie(*arguments, **options):
    return timed(*STREAMFIE, *arguments, **options)


def fresh(path):
    shutil.rmtree(path, ignore_errors=True)
    return path


def simulated(folder, *options):
    """A simulated cohort, made once."""
    if not (folder / "samples.tsv").exists():
        streamfie("simulate", "--out", folder, *options)
    return folder


def sheet_of(path, files, samples):
    """A sheet of so many samples, which take turns among the files. Nothing is shared between samples."""
    rows = (f"s{number}\t{files[number % len(files)]}\n" for number in range(samples))
    path.write_text("sample\tpath\n" + "".join(rows))
    return path


def in_parallel(command, files, work):
    """Time a peer's command on each file, on as many cores as streamfie uses."""
    listing = work / "files.txt"
    listing.write_text("".join(f"{file}\n" for file in files))
    return timed("xargs", "-a", listing, "-n1", f"-P{len(os.sched_getaffinity(0))}", *command)


@contextlib.contextmanager
def serving(folder):
    """A server on loopback that answers range requests. Gives its address, and the sizes of its replies."""
    sizes = []

    class Ranges(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path = folder / self.path.lstrip("/")
            if not path.is_file():
                return self.send_error(404)
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            with open(path, "rb") as file:
                data = os.pread(file.fileno(), last + 1 - first, first)
            sizes.append(len(data))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{path.stat().st_size}")
            self.send_header("Content-Length", len(data))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Ranges) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", sizes
        server.shutdown()
