"""Partitions on the workers of a `distributed` cluster."""

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import TYPE_CHECKING, Any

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
from glmkit.dask.spill import InMemoryPartition
from glmkit.design.blocks import split_row_range
from glmkit.errors import GlmkitError
from glmkit.progress import Progress

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client, Future

_REDUCTION_FAN_IN = 32


class ClusterPartitions[Value](Partitions[Value]):
    """Futures on a cluster. The workers spill them, and recompute those of a lost worker."""

    def __init__(self, futures: list[Future[Any]], client: Client) -> None:
        super().__init__(len(futures))
        self.futures, self.client = futures, client

    @classmethod
    def load_partitions(
        cls, client: Client, sources: Sequence[Delayed], convert: Callable[[Any], Value]
    ) -> ClusterPartitions[Value]:
        delayed = require("dask", "dask").delayed
        tasks = [
            delayed(partial(_read_on_worker, convert, index), name="glmkit-read")(source)
            for index, source in enumerate(sources)
        ]
        futures = client.compute(tasks)
        with Progress("Reading partitions", len(tasks)) as progress:
            _wait_for_futures(
                client, futures, progress, lambda i, error: translate_read_error(sources[i], i, error)
            )
        return cls(futures, client)

    def map[Result](self, task: Task[Value, Result], indices: Sequence[int] | None = None) -> list[Result]:
        futures = self._submit_task(_run_on_worker, task, indices)
        self._wait_for_pass(futures)
        return self.client.gather(futures)

    def sum[Sums: tuple[Any, ...]](self, task: Task[Value, Sums | None]) -> Sums:
        return self._sum_futures(self._submit_task(_run_on_worker, task))

    def shuffle[Part, Sums: tuple[Any, ...]](
        self, task: Task[Value, tuple[Part, ...] | None], reduce: Callable[[Part], Sums]
    ) -> Sums:
        client, futures = self.client, self._submit_task(_run_on_worker, task)
        lengths = client.map(_count_parts, futures, pure=False)
        self._wait_for_pass(futures, lengths)
        pickled_reduce = require("cloudpickle", "dask").dumps(reduce)
        buckets = [
            client.map(_select_part, futures, index=index, pure=False)
            for index in range(max(client.gather(lengths)))
        ]
        return self._sum_futures(
            client.map(_reduce_on_worker, buckets, pickled_reduce=pickled_reduce, pure=False)
        )

    def _sum_futures(self, futures: list[Future[Any]]) -> Any:
        sums = futures
        while len(sums) > 1:
            groups = [sums[group] for group in split_row_range(len(sums), _REDUCTION_FAN_IN)]
            sums = self.client.map(sum_present, groups, pure=False)
        self._wait_for_pass(futures, sums)
        return sums[0].result()

    def join[Other, Result](
        self, other: Partitions[Other], combine: Callable[[Value, Other], Result]
    ) -> Partitions[Result]:
        if not isinstance(other, ClusterPartitions) or other.client is not self.client:
            raise GlmkitError(SCHEDULER_CHANGED)
        futures = self.client.map(partial(_join_on_worker, combine), self.futures, other.futures, pure=False)
        return ClusterPartitions(futures, self.client)

    def transform[Result](self, task: Task[Value, Result], consume: bool = False) -> Partitions[Result]:
        futures = self._submit_task(_persist_on_worker, task)
        if consume:
            self.futures = []
        self._wait_for_pass(futures)
        return ClusterPartitions(futures, self.client)

    def _submit_task(
        self, runner: Callable[..., object], task: Task[Value, object], indices: Sequence[int] | None = None
    ) -> list[Future[Any]]:
        if self.client.status != "running":
            raise GlmkitError("This needs the training rows, but their cluster is closed. Fit it again.")
        indices = list(range(self.partition_count) if indices is None else indices)
        pickled_task = require("cloudpickle", "dask").dumps(task)  # once for all partitions
        inputs = [self.futures[index] for index in indices]
        return self.client.map(runner, inputs, indices, pickled_task=pickled_task, pure=False)

    def _wait_for_pass(self, futures: list[Future[Any]], dependents: Sequence[Future[Any]] = ()) -> None:
        with self._track_pass(len(futures)) as progress:
            _wait_for_futures(self.client, futures, progress, _translate_worker_error, dependents)


def _read_on_worker[Value](
    convert: Callable[[Any], Value], index: int, data: object
) -> InMemoryPartition[Value]:
    return InMemoryPartition(convert_source(convert, index, data))


def _run_on_worker(partition: InMemoryPartition[object], index: int, pickled_task: bytes) -> object:
    return run_task(pickle.loads(pickled_task), partition.value, index)


def _persist_on_worker(
    partition: InMemoryPartition[object], index: int, pickled_task: bytes
) -> InMemoryPartition[object]:
    return InMemoryPartition(_run_on_worker(partition, index, pickled_task))


def _join_on_worker(
    combine: Callable[[Any, Any], object], left: InMemoryPartition[object], right: InMemoryPartition[object]
) -> InMemoryPartition[object]:
    return InMemoryPartition(combine(left.value, right.value))


def _count_parts(parts: tuple[object, ...] | None) -> int:
    return len(parts or ())


def _select_part(parts: tuple[object, ...] | None, index: int) -> tuple[object] | None:
    return None if parts is None else (parts[index],)


def _reduce_on_worker(parts: list[tuple[object] | None], pickled_reduce: bytes) -> object:
    reduce = pickle.loads(pickled_reduce)
    return run_task(lambda total, _: reduce(*total), sum_present(parts), 0)


def _wait_for_futures(
    client: Client,
    futures: list[Future[Any]],
    progress: Progress,
    translate_error: Callable[[int, BaseException], BaseException],
    dependents: Sequence[Future[Any]] = (),
) -> None:
    """Wait for ``futures``. On an error or an interrupt, cancel them and their ``dependents``."""
    try:
        for future in require("distributed", "dask").as_completed(futures, loop=client.loop):
            if future.status in ("error", "cancelled"):
                try:
                    future.result()
                except Exception as error:
                    raise translate_error(futures.index(future), error) from error.__cause__
            progress.advance()
    except BaseException:
        if client.status == "running":
            client.cancel([*futures, *dependents])
        raise


def _translate_worker_error(index: int, error: BaseException) -> BaseException:
    if isinstance(error, (OSError, CancelledError, require("distributed", "dask").KilledWorker)):
        return GlmkitError(
            f"Partition {index} was lost and could not be recomputed ({type(error).__name__}: {error}). "
            "Check the workers' logs and memory, and that the files still exist; then fit it again."
        )
    return error
