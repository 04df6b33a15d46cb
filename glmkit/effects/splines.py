"""The spline terms of a model: their knots, and tests of their non-linear parts."""

from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from glmkit._typing import Floats
from glmkit.effects.observed_values import round_to_scale
from glmkit.effects.settings import format_value
from glmkit.effects.variables import Predictors
from glmkit.formula.expression import Call, Constant, Variable, evaluate, is_call_to
from glmkit.inference.joint import choose_term_test, compare_nested_models
from glmkit.inference.term_hypotheses import restrict_predictors
from glmkit.model.base_fit import BaseFit
from glmkit.profile.restriction import Restriction
from glmkit.tolerances import SPLINE_RANK_TOLERANCE

_SPLINE_NAMES = {"ns": "natural cubic spline", "rcs": "restricted cubic spline", "bs": "B-spline"}
_MAX_LISTED_KNOTS = 7


class Spline(NamedTuple):
    """A spline factor of one variable."""

    variable: str
    factor: str
    kind: str  # its display name
    knots: tuple[float, ...]  # with the boundary knots
    is_transformed: bool  # whether the argument is a function of the variable, as in ``ns(log(x), 3)``

    def format_knots(self) -> str:
        spread = self.knots[-1] - self.knots[0]
        knots = [format_value(round_to_scale(knot, spread)) for knot in self.knots]
        text = f"knots at {', '.join(knots)}"
        if len(knots) > _MAX_LISTED_KNOTS:
            text = f"{len(knots)} knots from {knots[0]} to {knots[-1]}"
        return text + " on the transformed scale" * self.is_transformed


def find_splines(predictors: Predictors, variables: Collection[str]) -> Iterator[Spline]:
    """Yield the splines of ``variables`` that have more than one column."""
    for name, variable in predictors.variables.items():
        used_factors = {factor for s in predictors.get_subterms([variable]) for factor in s.factor_names}
        for factor_name in variable.factors if name in variables else ():
            factor = predictors.factors[factor_name]
            call = factor.expression
            if factor_name in used_factors and factor.width > 1 and is_call_to(call, *_SPLINE_NAMES):
                assert isinstance(call, Call)
                state = {key: arg.value for key, arg in call.keywords.items() if isinstance(arg, Constant)}
                knots = np.unique([*state["knots"], *state.get("boundary", ())]).tolist()
                kind = _SPLINE_NAMES[str(call.function)]
                kind += f" of degree {state['degree']}" if "degree" in state else ""
                yield Spline(name, factor_name, kind, tuple(knots), not isinstance(call.args[0], Variable))


def compute_nonlinearity_p_values(
    fit: BaseFit, predictors: Predictors, splines: Sequence[Spline], method: str | None
) -> Floats:
    """Test that each spline is linear in its argument, in every term that contains it."""
    if not splines:
        return np.zeros(0)

    def restrict_to_linear(restricted: frozenset[Spline]) -> Restriction:
        blocks = [block for spline in restricted for block in _generate_contrasts(predictors, spline)]
        return restrict_predictors(fit.model, np.vstack([np.zeros((0, fit.model.shape[1])), *blocks]))

    pairs = [(frozenset[Spline](), frozenset([spline])) for spline in splines]
    return np.asarray(
        compare_nested_models(fit, restrict_to_linear, pairs, choose_term_test(fit, method))["p_value"]
    )


def _generate_contrasts(predictors: Predictors, spline: Spline) -> Iterator[Floats]:
    """Yield, for each subterm with ``spline``, the contrasts that are zero if the spline is linear."""
    nonlinear = _find_nonlinear_contrasts(predictors, spline)
    for subterm in predictors.subterms:
        if spline.factor in subterm.factor_names and subterm.columns:
            operators = [
                nonlinear
                if name == spline.factor
                else np.eye(predictors.factors[name].width if coding is None else coding.shape[1])
                for name, coding in reversed(subterm.members)  # the first member varies fastest
            ]
            block = reduce(np.kron, operators)
            rows = np.zeros((len(block), len(predictors.metadata.column_names)))
            rows[:, subterm.columns] = block
            yield rows


def _find_nonlinear_contrasts(predictors: Predictors, spline: Spline) -> Floats:
    """Return independent contrasts of the basis coefficients that vanish exactly for straight lines."""
    factor = predictors.factors[spline.factor]
    assert isinstance(factor.expression, Call)
    points = np.linspace(spline.knots[:-1], spline.knots[1:], factor.width + 2).ravel()
    call = Call(factor.expression.function, (Variable("x"),), factor.expression.keywords)
    basis = np.asarray(evaluate(call, {"x": points}))
    basis = basis - basis.mean(axis=0)
    scales, line = np.linalg.norm(basis, axis=0), (points - points.mean()) / points.std() / len(points) ** 0.5
    residuals = (basis - np.outer(line, line @ basis)) / scales
    _, singular_values, directions = np.linalg.svd(residuals, full_matrices=False)
    directions = directions[singular_values > SPLINE_RANK_TOLERANCE]
    return np.asarray(np.where(np.abs(directions) > SPLINE_RANK_TOLERANCE, directions, 0.0) * scales)
