"""The Dask backend, for data larger than memory or than one machine.

``sources`` converts a collection to delayed partitions, and ``partitions`` persists what is computed from
them. ``stateful_transforms`` and ``levels`` compute the statistics that depend on the whole table. ``tables``
and ``arrays`` then build the design, which ``dataset`` exposes to the solver.
"""
