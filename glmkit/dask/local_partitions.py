"""Partitions in this process: in memory, or spilled to temporary files."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from glmkit._extras import require
from glmkit.dask.partitions import (
    SCHEDULER_CHANGED,
    Partitions,
    Task,
    convert_source,
    run_task,
    sum_present,
    translate_read_error,
)
from glmkit.dask.spill import SpillCache, StoredPartition
from glmkit.design.blocks import split_row_range
from glmkit.design.threads import get_thread_count, limit_blas_threads, map_in_threads
from glmkit.errors import GlmkitError
from glmkit.progress import Progress

if TYPE_CHECKING:
    from dask.delayed import Delayed

_DEFAULT_MEMORY_LIMIT = "512 MiB"


class _JoinedPartition[Value](NamedTuple):
    """Two stored values that are combined on access, so that neither is stored again."""

    left: StoredPartition[Any]
    right: StoredPartition[Any]
    combine: Callable[[Any, Any], Value]

    def load_value(self) -> Value:
        return self.combine(self.left.load_value(), self.right.load_value())


class LocalPartitions[Value](Partitions[Value]):
    """Partitions that this process stores, and its threads process."""

    is_local = True

    def __init__(self, stored: Sequence[StoredPartition[Value]], cache: SpillCache) -> None:
        super().__init__(len(stored))
        self.stored, self.cache = dict(enumerate(stored)), cache

    @classmethod
    def load_partitions(
        cls,
        sources: Sequence[Delayed],
        convert: Callable[[Any], Value],
        resident_arrays: Sequence[NDArray[Any]],
    ) -> LocalPartitions[Value]:
        dask = require("dask", "dask")
        max_bytes = dask.utils.parse_bytes(dask.config.get("glmkit.memory", _DEFAULT_MEMORY_LIMIT))
        cache = SpillCache(max_bytes, dask.config.get("temporary-directory", None), resident_arrays)
        stored: dict[int, StoredPartition[Value]] = {}
        stopped = threading.Event()

        def store_partition(index: int, data: object) -> None:
            if not stopped.is_set():
                stored[index] = cache.store_value(convert_source(convert, index, data))
                progress.advance()

        tasks = {("glmkit-read", i): (partial(store_partition, i), s.key) for i, s in enumerate(sources)}
        graph = dask.highlevelgraph.HighLevelGraph.from_collections("glmkit-read", tasks, sources)
        try:
            with Progress("Reading partitions", len(tasks)) as progress, limit_blas_threads():
                require("dask.threaded", "dask").get(graph, list(tasks), num_workers=get_thread_count())
        except GlmkitError:
            raise
        except Exception:  # Dask does not identify the failed task, so retry the unfinished ones serially
            for index in (index for index in range(len(sources)) if index not in stored):
                try:
                    sources[index].compute(scheduler="synchronous")
                except Exception as error:
                    raise translate_read_error(sources[index], index, error) from error
            raise
        finally:
            stopped.set()
        return cls([stored.pop(index) for index in range(len(sources))], cache)

    def map[Result](self, task: Task[Value, Result], indices: Sequence[int] | None = None) -> list[Result]:
        indices = range(self.partition_count) if indices is None else indices
        with self._track_pass(len(indices)) as progress:
            return map_in_threads(partial(self._run_on_partition, task, progress), indices)

    def sum[Sums: tuple[Any, ...]](self, task: Task[Value, Sums | None]) -> Sums:
        indices = range(self.partition_count)
        # Summing within groups bounds the number of partial sums that are held at once.
        groups = list(split_row_range(len(indices), -(-len(indices) // max(64, 4 * get_thread_count()))))
        with self._track_pass(len(indices)) as progress:
            run = partial(self._run_on_partition, task, progress)
            return sum_present(map_in_threads(lambda group: sum_present(map(run, indices[group])), groups))

    def transform[Result](self, task: Task[Value, Result], consume: bool = False) -> Partitions[Result]:
        def store_result(value: Value, index: int) -> StoredPartition[Result]:
            if consume:
                del self.stored[index]
            return self.cache.store_value(task(value, index))

        return LocalPartitions(self.map(store_result), self.cache)

    def join[Other, Result](
        self, other: Partitions[Other], combine: Callable[[Value, Other], Result]
    ) -> Partitions[Result]:
        if not isinstance(other, LocalPartitions):
            raise GlmkitError(SCHEDULER_CHANGED)
        pairs = zip(self.stored.values(), other.stored.values())
        return LocalPartitions([_JoinedPartition(left, right, combine) for left, right in pairs], self.cache)

    def merge(
        self, groups: Sequence[Sequence[int]], concatenate: Callable[[list[Value]], Value]
    ) -> Partitions[Value]:
        def merge_group(indices: Sequence[int]) -> StoredPartition[Value]:
            if len(indices) == 1:
                return self.stored.pop(indices[0])
            return self.cache.store_value(concatenate([self.stored.pop(i).load_value() for i in indices]))

        return LocalPartitions(map_in_threads(merge_group, groups), self.cache)

    def _run_on_partition[Result](self, task: Task[Value, Result], progress: Progress, index: int) -> Result:
        result = run_task(task, self.stored[index].load_value(), index)
        progress.advance()
        return result
