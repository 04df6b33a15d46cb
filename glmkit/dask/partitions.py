"""Persisted partitions, and passes over them that return only their results to the client."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from glmkit.dask.sources import find_parquet_file
from glmkit.design.dataset import sum_tuples
from glmkit.design.threads import limit_blas_threads, map_in_threads
from glmkit.errors import GlmkitError
from glmkit.progress import Progress

if TYPE_CHECKING:
    from dask.delayed import Delayed

type Task[Value, Result] = Callable[[Value, int], Result]  # of a partition's value and its index

SCHEDULER_CHANGED = "The active Dask client is not the fit's. Activate that one, or fit the model again."


class Partitions[Value](ABC):
    """One value per partition of a collection. Tasks must not capture anything larger than coefficients."""

    is_local = False

    def __init__(self, partition_count: int) -> None:
        self.partition_count, self.pass_count = partition_count, 0
        self._start_time = self._end_time = -np.inf

    @abstractmethod
    def map[Result](self, task: Task[Value, Result], indices: Sequence[int] | None = None) -> list[Result]:
        """Return the result of ``task`` for the partitions ``indices``; by default for all."""

    @abstractmethod
    def sum[Sums: tuple[Any, ...]](self, task: Task[Value, Sums | None]) -> Sums:
        """Sum the tuples that ``task`` returns, in a deterministic order. None is skipped."""

    @abstractmethod
    def transform[Result](self, task: Task[Value, Result], consume: bool = False) -> Partitions[Result]:
        """Persist the results of ``task``. With ``consume``, release each input once it is processed."""

    @abstractmethod
    def join[Other, Result](
        self, other: Partitions[Other], combine: Callable[[Value, Other], Result]
    ) -> Partitions[Result]:
        """Pair the values with those of ``other``. ``combine`` must be cheap: it may run in every pass."""

    def merge(
        self, groups: Sequence[Sequence[int]], concatenate: Callable[[list[Value]], Value]
    ) -> Partitions[Value]:
        """Consume the partitions, and persist one for each group of indices. Only local ones can merge."""
        raise GlmkitError(SCHEDULER_CHANGED)

    def shuffle[Part, Sums: tuple[Any, ...]](
        self, task: Task[Value, tuple[Part, ...] | None], reduce: Callable[[Part], Sums]
    ) -> Sums:
        """Like `sum`, but apply ``reduce`` to each element of the total, and sum those results."""
        return sum_tuples(map_in_threads(reduce, self.sum(task)))

    def flat_map[Result](self, task: Task[Value, list[Result]]) -> list[Result]:
        return [result for results in self.map(task) for result in results]

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return _UnavailablePartitions, (self.partition_count,)  # no pickle or closure may carry the rows

    @contextmanager
    def _track_pass(self, task_count: int) -> Iterator[Progress]:
        """Report a pass's progress. Consecutive passes share a start time, so short ones are shown too."""
        self.pass_count += 1
        if time.monotonic() - self._end_time > 1:
            self._start_time = time.monotonic()
        with Progress(f"Pass {self.pass_count} over the partitions", task_count) as progress:
            progress.start_time = self._start_time
            yield progress
        self._end_time = time.monotonic()


class _PartitionDataError(GlmkitError):
    """Invalid data. `run_task` adds the partition index, since row labels may repeat across partitions."""


@contextmanager
def report_partition_index() -> Iterator[None]:
    """Add the index of the current partition to any `GlmkitError`."""
    try:
        yield
    except GlmkitError as error:
        raise _PartitionDataError(str(error)) from error.__cause__


def run_task[Value, Result](task: Task[Value, Result], value: Value, index: int) -> Result:
    with np.errstate(all="ignore"), limit_blas_threads():
        try:
            return task(value, index)
        except _PartitionDataError as error:
            raise GlmkitError(f"{error} (Found in partition {index}.)") from error.__cause__


def convert_source[Value](convert: Callable[[Any], Value], index: int, data: object) -> Value:
    return run_task(report_partition_index()(lambda value, _: convert(value)), data, index)


def translate_read_error(source: Delayed, index: int, error: BaseException) -> BaseException:
    if isinstance(error, GlmkitError):
        return error
    file_name = find_parquet_file(source)
    return GlmkitError(
        f"Cannot read partition {index}{f' ({file_name})' if file_name else ''}: {type(error).__name__}: "
        f"{str(error).strip().rstrip('.')}. Nothing was fitted. Repair it, or leave it out of the data."
    )


def sum_present(results: Iterable[Any]) -> Any:
    return sum_tuples(result for result in results if result is not None)


class _UnavailablePartitions(Partitions[Any]):
    """The result of unpickling `Partitions`."""

    def map(self, *args: object, **keywords: object) -> NoReturn:
        raise GlmkitError("This needs the training rows, which a copy of a fit on Dask lacks. Fit it again.")

    sum = transform = join = map
