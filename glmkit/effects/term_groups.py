"""Tests of all the terms that a set of variables makes up: ``age + I(age^2)`` is one test.

The linear predictor is decomposed into components, one for each set of variables, by mixed differences from
an anchor point. A hypothesis sets components to zero, so it depends on the functions that the model spans and
not on their parameterization: ``s * x``, ``s / x`` and ``s + s:x + I((1 - s) * x)`` have the same tests.
So do ``smoke + smoke:heavy`` and ``smoke + heavy`` if every row with ``heavy`` has ``smoke``.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

import numpy as np

from glmkit._typing import Floats
from glmkit.effects.components import decompose_predictor
from glmkit.effects.observed_values import ObservedValues
from glmkit.effects.settings import Variable
from glmkit.inference.exact import EXACT_METHODS
from glmkit.inference.joint import choose_term_test, compare_nested_models
from glmkit.inference.term_hypotheses import restrict_predictors, select_independent_rows
from glmkit.model.base_fit import BaseFit
from glmkit.profile.restriction import Restriction, eliminate_columns

type Names = tuple[str, ...]


class TermComponents:
    """The components of a fit's linear predictor, keyed by their variables in formula order.

    ``submodel`` is a fit to the same rows that ``observed.predictors`` describes, if not ``observed.fit``.
    """

    def __init__(self, observed: ObservedValues, submodel: BaseFit | None = None) -> None:
        self.fit, self.predictors = submodel or observed.fit, observed.predictors
        self._components, self._unresolved_variables = decompose_predictor(observed)
        self._column_count = len(self.predictors.metadata.column_names)
        self._alias_count = max(
            (c.shape[1] - self._column_count for c in self._components.values()), default=0
        )

    def find_groups(self) -> dict[Names, list[Names]]:
        """Return the testable sets of variables, each with the factor names of its terms."""
        terms: dict[frozenset[str], list[Names]] = defaultdict(list)
        for subterm in self.predictors.subterms:
            terms[frozenset(self.predictors.get_variable_names(subterm.factor_names))].append(
                subterm.factor_names
            )
        return {
            names: terms[frozenset(names)] or [names]
            for names in self._components
            if self._has_own_dimension(names)
        }

    def find_interactions(self, variable: Variable, others: Collection[str]) -> list[Names]:
        """Return the components in which ``variable`` interacts with any of ``others``."""
        partners = set(others) - {variable.name}
        return [
            names for names in self._components if variable.name in names and not partners.isdisjoint(names)
        ]

    def compute_p_values(
        self, groups: Sequence[Sequence[Names]], method: str | None = None
    ) -> tuple[Floats, str]:
        """Return the Type II p-value of each group of components, and the name of the test."""
        fit = self.fit
        if not fit.model.has_standard_errors or not any(groups) or method in EXACT_METHODS:
            return np.full(len(groups), np.nan), ""
        test = choose_term_test(fit, method)
        pairs = [
            (supersets, supersets | set(group))
            for group in groups
            for supersets in [self._find_supersets(group)]
        ]
        is_unresolved = [not self._unresolved_variables.isdisjoint(chain(*omitted)) for _, omitted in pairs]
        results = compare_nested_models(fit, self._omit_components, pairs, test)
        return np.where(is_unresolved, np.nan, results["p_value"]), results["test"]

    def _find_supersets(self, group: Sequence[Names]) -> frozenset[Names]:
        others = (names for names in self._components if names not in group)
        return frozenset(names for names in others if any(set(names) > set(member) for member in group))

    def _has_own_dimension(self, names: Names) -> bool:
        """Return whether a component can be nonzero when all higher-order ones are zero."""
        supersets = self._find_supersets([names])
        if not supersets and not self._alias_count:
            return True
        return len(self._stack_contrasts({*supersets, names})) > len(self._stack_contrasts(supersets))

    def _stack_contrasts(self, omitted: Iterable[Names]) -> Floats:
        """Return the independent constraints of zero components, less those that an alias can satisfy."""
        blocks, count = [self._components[names] for names in sorted(omitted)], self._alias_count
        table = np.vstack([np.zeros((0, count + self._column_count)), *blocks])
        return select_independent_rows(table[~eliminate_columns(table, count), count:])

    def _omit_components(self, omitted: frozenset[Names]) -> Restriction:
        return restrict_predictors(self.fit.model, self._stack_contrasts(omitted))
