"""The rows of several imputations, for results that describe the data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Self

from glmkit.observations.observations import Observations, TableTask


@dataclass(frozen=True, eq=False)
class PooledObservations(Observations):
    """The first imputation's observations, except that passes over the variables cover all imputations."""

    parts: tuple[Observations, ...] = ()

    @classmethod
    def from_parts(cls, parts: Sequence[Observations]) -> Self:
        return cls(
            **{field.name: getattr(parts[0], field.name) for field in fields(Observations)},
            parts=tuple(parts),
        )

    def map_table[Result](self, names: Collection[str], task: TableTask[Result]) -> list[Result]:
        return [result for part in self.parts for result in part.map_table(names, task)]
