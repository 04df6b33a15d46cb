"""The thread pool, the BLAS limit and the per-thread workspace."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from glmkit.design.threads import get_thread_count, limit_blas_threads, map_in_threads
from glmkit.design.workspace import get_workspace


def get_blas_thread_count():
    return max(info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas")


@pytest.fixture
def multithreaded_blas():
    if get_blas_thread_count() < 2:
        pytest.skip("requires a multithreaded BLAS")
    return get_blas_thread_count()


def test_user_limit_is_effective_after_use_in_a_worker_thread(multithreaded_blas):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(map_in_threads, abs, range(8)).result()
        assert get_blas_thread_count() == multithreaded_blas
        with threadpool_limits(1):
            assert get_blas_thread_count() == 1


def test_last_thread_to_exit_restores_the_blas_thread_count(multithreaded_blas):
    limit = limit_blas_threads()
    with ThreadPoolExecutor(1) as pool:
        with limit_blas_threads(), limit_blas_threads():
            pool.submit(limit.__enter__).result()
        count_before_exit = get_blas_thread_count()
        pool.submit(limit.__exit__).result()
        assert (count_before_exit, get_blas_thread_count()) == (1, multithreaded_blas)


def test_thread_count_follows_process_cpu_count(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
    assert get_thread_count() == 1
    assert set(map_in_threads(lambda _: threading.get_ident(), range(8))) == {threading.get_ident()}


def test_nested_maps_preserve_order():
    assert map_in_threads(lambda i: sum(map_in_threads(abs, range(i))), range(6)) == [0, 0, 1, 3, 6, 10]


def test_workspace_is_reused_within_a_thread_only():
    workspace = get_workspace(100, 20)
    assert np.shares_memory(workspace, get_workspace(7))
    with ThreadPoolExecutor(1) as pool:
        assert not np.shares_memory(workspace, pool.submit(get_workspace, 7).result())
