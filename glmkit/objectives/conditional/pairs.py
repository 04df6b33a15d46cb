"""The separation constraints of matched sets: no control's η may gain on that of a case in its set."""

from typing import NamedTuple

import numpy as np
lazy from scipy import optimize

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import DenseBlock
from glmkit.design.dataset import Chunk, InMemoryDataset
from glmkit.design.groups import argsort_codes
from glmkit.design.matrix import Coding
from glmkit.errors import GlmkitError
from glmkit.objectives.conditional.sets import MatchedDataset

_MAX_UNPRUNED_PAIRS = 2**13  # in one set
MAX_PAIR_CELLS = 2**27  # pairs × columns


class Pairs(NamedTuple):
    """Pairs of a case and a control of one set, as row indices of a `MatchedDataset`."""

    cases: Ints
    controls: Ints
    representatives: Ints  # for each row, an identical member of its set that the pairs refer to

    def build_dataset(self, columns: Floats, offset: Floats | None) -> InMemoryDataset:
        """Return the differences within pairs as events, whose logistic model has the same separation."""
        differences = columns.take(self.cases, axis=1)
        differences -= columns.take(self.controls, axis=1)
        offset = None if offset is None else offset[self.cases] - offset[self.controls]
        whole = Chunk(DenseBlock(differences.T), np.ones(len(self.cases)), offset=offset)
        return InMemoryDataset.split(whole, Coding(len(columns)))

    def find_separated_members(self, separated_pairs: Ints) -> Bools:
        """Return which members have all their pairs separated, and so have a certain outcome in the limit."""
        is_separated = np.ones(len(self.representatives), bool)
        for members in (self.cases, self.controls):
            is_separated[np.delete(members, separated_pairs)] = False
        return is_separated[self.representatives]


def list_pairs(dataset: MatchedDataset, columns: Floats) -> Pairs:
    """List pairs whose constraints imply those of all pairs. ``columns`` are the dataset's, untransformed."""
    y, weights, sets = dataset.gather_chunks(lambda chunk: (chunk.y, chunk.weights, chunk.groups))
    cases, controls = (np.flatnonzero((y == outcome) & (weights > 0)) for outcome in (1, 0))
    cases, controls = (rows[argsort_codes(sets[rows])] for rows in (cases, controls))
    case_counts, control_counts = np.bincount(sets[cases]), np.bincount(sets[controls])
    case_starts, control_starts = (np.cumsum(counts) - counts for counts in (case_counts, control_counts))
    is_large = (case_counts * control_counts > _MAX_UNPRUNED_PAIRS) & (case_counts > 1)
    representatives, products = np.arange(len(y)), []
    for index in np.flatnonzero(is_large):
        set_cases = cases[case_starts[index] :][: case_counts[index]]
        set_controls = controls[control_starts[index] :][: control_counts[index]]
        distinct = []
        for rows in (set_cases, set_controls):
            _, first, inverse = np.unique(columns.T[rows], return_index=True, return_inverse=True, axis=0)
            representatives[rows] = rows[first][inverse]
            distinct.append(rows[first])
        products += _prune_pairs(columns, *distinct)

    cases = cases[~is_large[sets[cases]]]
    repeats = control_counts[sets[cases]]
    _check_size(int(repeats.sum()) + sum(len(a) * len(b) for a, b in products), len(columns))
    first_controls = control_starts[sets[cases]] - (np.cumsum(repeats) - repeats)
    paired_controls = controls[first_controls.repeat(repeats) + np.arange(repeats.sum())]
    return Pairs(
        np.concatenate([cases.repeat(repeats), *(a.repeat(len(b)) for a, b in products)]),
        np.concatenate([paired_controls, *(np.tile(b, len(a)) for a, b in products)]),
        representatives,
    )


def _prune_pairs(columns: Floats, cases: Ints, controls: Ints) -> list[tuple[Ints, Ints]]:
    """Return groups of one set's cases and controls, whose pairs within groups imply all the set's pairs.

    If a convex combination of some cases equals one of some controls, the pairs among those force them all
    to one η. Each other member then needs only a pair with one of them.
    """
    if len(cases) * len(controls) <= _MAX_UNPRUNED_PAIRS:
        return [(cases, controls)]
    x = columns[:, np.concatenate([cases, controls])]
    x = x - x.mean(axis=1, keepdims=True)
    scale, is_case = np.abs(x).max(axis=1, keepdims=True), np.arange(x.shape[1]) < len(cases)
    equations = np.vstack([x / np.where(scale > 0, scale, 1) * (2 * is_case - 1), is_case, ~is_case])
    targets = np.append(np.zeros(len(x)), [1.0, 1.0])
    weights, residual = optimize.nnls(equations, targets)
    if residual > 1e-13:
        return [(cases, controls)]
    tied_cases, tied_controls = cases[weights[is_case] > 1e-12], controls[weights[~is_case] > 1e-12]
    return [(tied_cases, tied_controls), (cases, tied_controls[:1]), (tied_cases[:1], controls)]


def _check_size(pair_count: int, column_count: int) -> None:
    if pair_count * column_count > MAX_PAIR_CELLS:
        raise GlmkitError(
            f"The estimate may not be finite, and diagnosing that needs {pair_count:,} case-control pairs "
            f"of {column_count:,} columns: more than the limit of {MAX_PAIR_CELLS:,} values. Remove any "
            "predictor that determines the outcome within a set, or use penalty=gk.Ridge(alpha)."
        )
