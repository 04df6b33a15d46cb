"""Select where partitions are persisted: on the active cluster, or else in this process."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from glmkit._extras import require
from glmkit.dask.cluster_partitions import ClusterPartitions
from glmkit.dask.local_partitions import LocalPartitions
from glmkit.dask.partitions import Partitions

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client


def load_partitions[Value](
    sources: Sequence[Delayed], convert: Callable[[Any], Value], resident_arrays: Sequence[NDArray[Any]] = ()
) -> Partitions[Value]:
    """Compute each of ``sources`` once, and persist the result of ``convert``.

    ``resident_arrays`` are already held by this process, and are never spilled.
    """
    if (client := find_active_client()) is not None:
        return ClusterPartitions.load_partitions(client, sources, convert)
    return LocalPartitions.load_partitions(sources, convert, resident_arrays)


def find_active_client() -> Client | None:
    """Return the client that Dask is configured to compute on, if there is one."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    dask = require("dask", "dask")
    if isinstance(configured := dask.config.get("scheduler", None), distributed.Client):
        return configured
    try:
        client = distributed.Client.current()
    except ValueError:
        return None
    return client if dask.base.get_scheduler() == client.get else None
