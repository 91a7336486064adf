"""Bytes by key in a bounded folder that processes share. Whatever the disk does, a caller only sees a miss."""

import logging
import shutil
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import diskcache
import diskcache.core
import xxhash

logger = logging.getLogger(__name__)

_PATIENCE_S = 10
"""How long one operation may take. After that the disk counts as locked or gone."""
_RESERVED_BYTES = 2**31
"""Free space that is left alone, so that the store is never what fills a disk."""
_THREADS = 4
_CHECKSUM_BYTES = 16
_SQLITE_SETTINGS = {
    # Write-ahead logging needs memory that all users of the file share, which hosts on a network disk lack.
    "sqlite_journal_mode": "truncate",
    # A mapped file on a failing disk kills the process, where a read only returns an error.
    "sqlite_mmap_size": 0,
    # A killed process leaves the database whole without waiting for the disk, and checksums cover a power cut.
    "sqlite_synchronous": 0,
}

_Task = tuple[Future[Any], Callable[[], Any]]


class DiskCache:
    """Any thread may call it. The first failure is logged, and the cache is then left alone."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder = folder
        self._logged: set[str] = set()
        self._lock = threading.Lock()
        # A call to a dead network disk never returns, and Python would wait for an executor's thread when it exits.
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        for _ in range(_THREADS):
            threading.Thread(target=_work, args=(self._tasks,), name="embedding-disk", daemon=True).start()
            weakref.finalize(self, self._tasks.put, None).atexit = False
        self._cache: diskcache.Cache | None = self._attempt(
            lambda: diskcache.Cache(str(folder), _PATIENCE_S, _BytesOnly, size_limit=max_bytes, **_SQLITE_SETTINGS)
        )

    @property
    def works(self) -> bool:
        return self._cache is not None

    def get(self, key: str) -> bytes | None:
        cache = self._cache
        if cache is None:
            return None
        entry = self._attempt(lambda: cache.get(key))
        if entry is None:
            return None
        if isinstance(entry, bytes):
            value = entry[_CHECKSUM_BYTES:]
            if entry[:_CHECKSUM_BYTES] == _checksum(key, value):
                return value
        self._log_once("damaged", "has a damaged entry. Such entries are computed again")
        return None

    def set(self, key: str, value: bytes) -> None:
        cache = self._cache
        if cache is not None:
            self._attempt(lambda: self._write(cache, key, _checksum(key, value) + value))

    def _write(self, cache: diskcache.Cache, key: str, entry: bytes) -> None:
        if shutil.disk_usage(self.folder).free < _RESERVED_BYTES:
            self._log_once("full", "is on a disk that is nearly full, so nothing is added to it")
        else:
            cache.set(key, entry)

    def _attempt(self, operation: Callable[[], Any]) -> Any:
        """The operation's result, or None if it fails or takes too long."""
        outcome: Future[Any] = Future()
        self._tasks.put((outcome, operation))
        try:
            return outcome.result(_PATIENCE_S)
        except (TimeoutError, diskcache.Timeout):
            cause = "it is locked, or its disk does not respond"
        except Exception as error:  # A damaged database can make the library raise nearly anything.
            cause = str(error) or type(error).__name__
        self._cache = None
        self._log_once("failed", f"cannot be used ({cause}), so this run goes on without it")
        return None

    def _log_once(self, kind: str, problem: str) -> None:
        with self._lock:
            if kind in self._logged:
                return
            self._logged.add(kind)
        remedy = "You can delete that folder, move it with embedding_dir, or turn it off with embedding_gb 0"
        logger.warning("The embedding store in %s %s. %s.", self.folder, problem, remedy)


class _BytesOnly(diskcache.Disk):
    """Others may write to the folder, and diskcache would unpickle whatever an entry says is a pickle."""

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> Any:
        if mode not in (diskcache.core.MODE_RAW, diskcache.core.MODE_BINARY):
            return b""  # No checksum matches this, so the entry counts as damaged.
        return super().fetch(mode, filename, value, read)


def _checksum(key: str, value: bytes) -> bytes:
    """It covers the key too, as a damaged index could lead to another key's entry."""
    hasher = xxhash.xxh3_128(key.encode())
    hasher.update(value)
    return hasher.digest()


def _work(tasks: SimpleQueue[_Task | None]) -> None:
    for task in iter(tasks.get, None):
        _run(*task)
        del task  # It would keep the cache alive, and so this thread.


def _run(outcome: Future[Any], operation: Callable[[], Any]) -> None:
    try:
        outcome.set_result(operation())
    except Exception as error:
        outcome.set_exception(error)
