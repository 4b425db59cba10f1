"""Files on S3 and over HTTP, read by range requests with bounded retries."""

import functools
import io
import os
import urllib.parse
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from email.utils import parsedate_to_datetime
from typing import Any

import pyarrow as pa

ATTEMPTS = 5
CONNECT_SECONDS = 10
READ_SECONDS = 60
REQUESTS_AHEAD = 16
LONGEST_RETRY_AFTER = 60
SEPARATE_CLOUDS = ("cn-", "us-gov-", "us-iso", "eusc-")


def s3(url: str) -> tuple[Any, str]:
    """The file system and the path within it. Credentials come from the usual AWS settings."""
    path = url.removeprefix("s3://").rstrip("/")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return _s3(path.partition("/")[0], endpoint, region, os.environ.get("AWS_SECRET_ACCESS_KEY")), path


@functools.cache
def _s3(bucket: str, endpoint: str | None, region: str | None, _secret: str | None) -> Any:
    from pyarrow import fs

    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region or "us-east-1" if endpoint else _region_of(bucket, region),
        retry_strategy=fs.AwsStandardS3RetryStrategy(ATTEMPTS),
        connect_timeout=CONNECT_SECONDS,
        request_timeout=READ_SECONDS,
    )


def _region_of(bucket: str, usual: str | None) -> str:
    """A bucket's own, since a public one is seldom in the user's. Separate clouds do not know each other's buckets."""
    from pyarrow import fs

    if usual and usual.startswith(SEPARATE_CLOUDS):
        return usual
    try:
        return str(fs.resolve_s3_region(bucket))
    except OSError:
        if not usual:
            raise
        return usual


@functools.cache
def _session() -> Any:
    import requests
    from urllib3 import Retry

    retries = Retry(
        ATTEMPTS - 1,
        backoff_factor=0.2,
        status_forcelist=(429, 500, 502, 503, 504),
        retry_after_max=LONGEST_RETRY_AFTER,
    )
    session = requests.Session()
    adapter = requests.adapters.HTTPAdapter(max_retries=retries, pool_maxsize=64)
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return session


class HttpFile(io.RawIOBase):
    def __init__(self, url: str) -> None:
        self.url = url
        self.position = 0
        # A signed address allows GET and nothing else.
        _, headers = self._get(0, 0)
        self.length = int(headers.get("Content-Range", "/0").rpartition("/")[2])
        self.version = headers.get("ETag", "")
        self.modified = (
            parsedate_to_datetime(headers["Last-Modified"]).timestamp() if "Last-Modified" in headers else 0.0
        )

    def _get(self, first: int, last: int) -> tuple[bytes, Any]:
        import requests
        import urllib3

        headers = {"Range": f"bytes={first}-{last}", "Accept-Encoding": "identity"}
        host = urllib.parse.urlsplit(self.url).hostname
        for _ in range(ATTEMPTS):  # the session retries a request, but not a body that breaks off
            try:
                reply = _session().get(
                    self.url, headers=headers, timeout=(CONNECT_SECONDS, READ_SECONDS), stream=True
                )
            except requests.RequestException as error:  # its text would repeat the signed address
                raise ConnectionError(
                    f"{host} did not answer well in {ATTEMPTS} attempts: {type(error).__name__}"
                ) from None
            with reply:
                if reply.status_code == 416 or (reply.ok and reply.headers.get("Content-Length") == "0"):
                    return b"", {}
                if reply.status_code in (401, 403, 404, 410):
                    raise FileNotFoundError(f"HTTP status {reply.status_code}")
                if reply.status_code != 206:
                    raise OSError(f"HTTP status {reply.status_code}, where a range request needs 206")
                try:
                    # Servers label a .gz file as gzip-encoded, and its bytes are wanted as they are.
                    return reply.raw.read(decode_content=False), reply.headers
                except urllib3.exceptions.HTTPError:
                    continue
        raise ConnectionError(f"{host} broke off {ATTEMPTS} replies")

    def read_at(self, size: int, offset: int) -> bytes:
        size = min(size, self.length - offset)
        data = self._get(offset, offset + size - 1)[0] if size > 0 else b""
        if len(data) != max(size, 0):
            raise ConnectionError(f"the server sent {len(data):,} bytes of {size:,}")
        return data

    def size(self) -> int:
        return self.length

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self.length)[whence]
        return self.position

    def read(self, size: int = -1) -> bytes:
        data = self.read_at(self.length if size < 0 else size, self.position)
        self.position += len(data)
        return data


class ReadAhead:
    """Fetches the ranges that a scan will start from, several at a time, to hide the latency of each."""

    def __init__(self, file: pa.NativeFile, ranges: Sequence[tuple[int, int]]) -> None:
        """ranges: (offset, size), in the order in which they will be asked for."""
        self.file = file
        self.pool = ThreadPoolExecutor(REQUESTS_AHEAD)
        self.planned = deque(ranges)
        self.coming: deque[tuple[tuple[int, int], Future[bytes]]] = deque()

    def read_at(self, size: int, offset: int) -> bytes:
        while self.planned and len(self.coming) < REQUESTS_AHEAD:
            own_offset, own_size = planned = self.planned.popleft()
            self.coming.append((planned, self.pool.submit(self.file.read_at, own_size, own_offset)))
        if self.coming and self.coming[0][0] == (offset, size):
            return self.coming.popleft()[1].result()
        return self.file.read_at(size, offset)

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)
