"""One thread pool for all chunks, with BLAS limited to one thread while the pool runs."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache

import numpy as np
lazy from threadpoolctl import LibController, ThreadpoolController

from glmkit.errors import GlmkitError

type _ThreadCounts = list[tuple[LibController, int]]

_requested_thread_count: int | None = None


def set_threads(count: int | None) -> None:
    """Set how many threads a fit may use.

    Parameters
    ----------
    count : int or None
        None restores the default: `os.process_cpu_count`, or ``OMP_NUM_THREADS`` if that is set and
        smaller, as it is inside joblib's workers.
    """
    global _requested_thread_count
    if count is not None and (not isinstance(count, int) or count < 1):
        raise GlmkitError(f"The thread count is {count!r}. Pass a positive whole number, or None.")
    _requested_thread_count = count


def get_thread_count() -> int:
    if _requested_thread_count:
        return _requested_thread_count
    cpu_count, limit = os.process_cpu_count() or 1, os.environ.get("OMP_NUM_THREADS", "")
    return min(cpu_count, max(int(limit), 1)) if limit.isdecimal() else cpu_count


@cache
def _get_pool(worker_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(worker_count, thread_name_prefix="glmkit")


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()


def _has_thread_local_limit(library: LibController) -> bool:
    return library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp"


def _set_blas_thread_counts(thread_counts: _ThreadCounts) -> None:
    if not thread_counts:
        return
    # The first thread that sets OpenBLAS's count owns it, and threadpoolctl ignores all other threads
    # until the owner leaves its outermost `limit` block. This block selects no library: it only
    # releases the ownership, unless the user's own block encloses it.
    with _get_controller().select(user_api=[]).limit():
        for library, count in thread_counts:
            library.set_num_threads(count)


def _limit_blas_libraries(*, thread_local: bool) -> _ThreadCounts:
    """Limit the libraries of one scope to one thread. Return the previous counts of those that changed."""
    previous_counts = [
        (library, count)
        for library in _get_controller().lib_controllers
        if library.user_api == "blas"
        and _has_thread_local_limit(library) == thread_local
        and (count := library.get_num_threads()) != 1
    ]
    _set_blas_thread_counts([(library, 1) for library, _ in previous_counts])
    return [(library, count) for library, count in previous_counts if library.get_num_threads() == 1]


class _ProcessState:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.active_threads: set[int] = set()  # those inside `limit_blas_threads`
        self.previous_counts: _ThreadCounts = []


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.depth = 0
        self.previous_counts: _ThreadCounts = []


_process_state, _thread_state = _ProcessState(), _ThreadState()


def _reset_after_fork() -> None:
    """A forked child inherits the pool and the lock, but only the calling thread."""
    _process_state.lock = threading.Lock()
    _process_state.active_threads &= {threading.get_ident()}
    _get_pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


class limit_blas_threads:
    """Limit BLAS to one thread. A nested use only increments a thread-local counter.

    A process-wide limit is set by the first thread that enters and restored by the last that exits.
    """

    def __enter__(self) -> None:
        if not _thread_state.depth:
            with _process_state.lock:
                if not _process_state.active_threads:
                    _process_state.previous_counts = _limit_blas_libraries(thread_local=False)
                _process_state.active_threads.add(threading.get_ident())
            _thread_state.previous_counts = _limit_blas_libraries(thread_local=True)
        _thread_state.depth += 1

    def __exit__(self, *exception: object) -> None:
        _thread_state.depth -= 1
        if not _thread_state.depth:
            _set_blas_thread_counts(_thread_state.previous_counts)
            with _process_state.lock:
                _process_state.active_threads.discard(threading.get_ident())
                if not _process_state.active_threads:
                    _set_blas_thread_counts(_process_state.previous_counts)


@contextmanager
def configure_numerics() -> Iterator[None]:
    """Ignore floating-point errors, which step control handles, and limit BLAS to one thread."""
    with np.errstate(all="ignore"), limit_blas_threads():
        yield


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return ``function`` of each item, in order. The caller also runs tasks, so nesting cannot deadlock."""
    if len(items) <= 1 or (worker_count := get_thread_count() - 1) == 0:
        with limit_blas_threads():
            return [function(item) for item in items]
    # The pool can retain `run_tasks` after this call, so it refers to the data only through these two
    # containers, which end empty.
    queue = deque((index, function, item) for index, item in enumerate(items))
    results: dict[int, Result] = {}

    def run_tasks() -> None:
        try:
            with limit_blas_threads():
                while True:
                    try:
                        index, task, item = queue.popleft()
                    except IndexError:
                        return
                    results[index] = task(item)
        finally:
            queue.clear()  # an exception or KeyboardInterrupt also stops the other threads

    with limit_blas_threads():
        pool, future_count = _get_pool(worker_count), min(worker_count, len(items) - 1)
        futures = [pool.submit(copy_context().run, run_tasks) for _ in range(future_count)]
        run_tasks()
        for future in futures:
            if not future.cancel():
                future.result()
    return [results.pop(index) for index in range(len(items))]
