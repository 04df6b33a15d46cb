"""Store partitions in memory up to a byte budget, and in temporary files beyond it.

zict's LRU buffer does not fit this access pattern: every pass scans all partitions in order, so it would
evict and rewrite each of them on every pass. Here a partition is written once and then memory-mapped.
"""

import mmap
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from typing import IO, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from glmkit.errors import GlmkitError

_ALIGNMENT_BYTES = 64
_MAX_FILE_BYTES = 2**29  # bounds the number of open files, and lets disk space be released incrementally


def _serialize_value(value: object) -> list[memoryview]:
    """Return the pickle of ``value``, followed by the out-of-band buffers of its arrays."""
    buffers: list[pickle.PickleBuffer] = []
    header = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return [memoryview(header), *(buffer.raw() for buffer in buffers)]


def _get_memory_range(buffer: memoryview) -> tuple[int, int]:
    return np.frombuffer(buffer, np.uint8).ctypes.data, buffer.nbytes


class InMemoryPartition[Value]:
    """A value that reports its size, which a cluster's workers use to decide what to spill."""

    def __init__(self, value: Value, byte_count: int | None = None) -> None:
        self.value = value
        self.byte_count = sum(map(len, _serialize_value(value))) if byte_count is None else byte_count

    def __sizeof__(self) -> int:
        return self.byte_count

    def load_value(self) -> Value:
        return self.value


class _SpillFile:
    """A temporary file that is unlinked at creation where possible, so that a crash cannot leak it."""

    def __init__(self, directory: str | None) -> None:
        self.stream = tempfile.TemporaryFile(prefix="glmkit-", dir=directory)  # noqa: SIM115
        weakref.finalize(self, _close_stream, self.stream)
        self.end_offset = 0

    def append_buffers(self, buffers: list[memoryview]) -> SpilledPartition[Any]:
        starts = accumulate((len(buffer) + -len(buffer) % _ALIGNMENT_BYTES for buffer in buffers), initial=0)
        spans = [slice(start, start + len(buffer)) for start, buffer in zip(starts, buffers)]
        offset, byte_count = self.end_offset, spans[-1].stop
        for span, buffer in zip(spans, buffers):
            self.stream.seek(offset + span.start)
            self.stream.write(buffer)
        self.stream.truncate(offset + byte_count)  # the last buffers may be empty
        self.end_offset += byte_count + -byte_count % mmap.ALLOCATIONGRANULARITY
        return SpilledPartition(self, offset, spans)


def _close_stream(stream: IO[bytes]) -> None:
    with suppress(OSError):  # `store_value` has already reported a full disk
        stream.close()


class SpilledPartition[Value](NamedTuple):
    """A value in a file. The file is closed when its last partition is garbage-collected."""

    file: _SpillFile
    offset: int
    spans: list[slice]

    def load_value(self) -> Value:
        """Return the value, with its arrays as read-only memory maps of the file."""
        descriptor, byte_count = self.file.stream.fileno(), self.spans[-1].stop
        view = memoryview(mmap.mmap(descriptor, byte_count, access=mmap.ACCESS_READ, offset=self.offset))
        header, *buffers = (view[span] for span in self.spans)
        return pickle.loads(header, buffers=buffers)


class StoredPartition[Value](Protocol):
    def load_value(self) -> Value: ...


class SpillCache:
    """Stores values, with at most ``max_bytes`` in memory.

    ``resident_arrays`` are already held by the process, so references to them do not count.
    """

    def __init__(
        self, max_bytes: int, directory: str | None, resident_arrays: Iterable[NDArray[Any]] = ()
    ) -> None:
        self.max_bytes, self.directory = max_bytes, directory
        self._resident_arrays = {(array.ctypes.data, array.nbytes): array for array in resident_arrays}
        self._in_memory: weakref.WeakSet[InMemoryPartition[Any]] = weakref.WeakSet()
        self._thread_state = threading.local()  # one file per thread, for concurrent writes
        self._lock = threading.Lock()

    def store_value[Value](self, value: Value) -> StoredPartition[Value]:
        buffers = _serialize_value(value)
        byte_count = sum(len(b) for b in buffers if _get_memory_range(b) not in self._resident_arrays)
        partition = InMemoryPartition(value, byte_count)
        with self._lock:
            if partition.byte_count + sum(other.byte_count for other in self._in_memory) <= self.max_bytes:
                self._in_memory.add(partition)
                return partition
        try:
            return self._get_thread_file().append_buffers(buffers)
        except OSError as error:
            raise GlmkitError(
                f"Cannot spill the design to {self.directory or tempfile.gettempdir()}: {error.strerror}. "
                "Free disk space, or set another directory with dask.config.set(temporary_directory=...)."
            ) from error

    def _get_thread_file(self) -> _SpillFile:
        file = getattr(self._thread_state, "file_reference", lambda: None)()
        if file is None or file.end_offset > _MAX_FILE_BYTES:
            file = _SpillFile(self.directory)
            self._thread_state.file_reference = weakref.ref(file)
        return file
