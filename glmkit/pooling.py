"""`pool`: check that fits of imputed tables estimate the same coefficients, and combine them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from glmkit.effects.shared_design import share_design
from glmkit.errors import GlmkitError
from glmkit.model.imputations import combine_fits
from glmkit.results import Fit


def pool(fits: Iterable[Fit]) -> Fit:
    """Pool the fits of several imputed tables by Rubin's rules.

    Parameters
    ----------
    fits : list of Fit
        Two or more fits of the same model, with the same options. Those whose spline knots or centers
        differ from the first fit's are fitted again with the first fit's.

    Returns
    -------
    Fit
        Each coefficient, contrast, margin and prediction has its own Barnard-Rubin degrees of freedom.
        Firth fits have intervals and tests from their combined profile likelihoods. ``imputations`` holds
        the separate fits.

    Raises
    ------
    GlmkitError
        If the fits differ in their model, options, levels or number of rows, or one has an infinite
        estimate or no standard errors.
    """
    fits = list(fits.values() if isinstance(fits, Mapping) else fits) if isinstance(fits, Iterable) else []
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise GlmkitError("pool takes a list of two or more fits, one for each imputed table.")
    if any(fit.training is None for fit in fits):
        raise GlmkitError("A loaded or pooled fit cannot be pooled. Pass the fits of the imputed tables.")
    expected = _describe_fit(fits[0])
    for number, fit in enumerate(fits[1:], 2):
        actual = _describe_fit(fit)
        for name in expected | actual:
            if (first := expected.get(name)) != (value := actual.get(name)):
                raise GlmkitError(
                    f"Imputations 1 and {number} differ in their {name}: {first} against {value}. Fit the "
                    "same model, with the same options and levels, to the same rows of every imputed table."
                )
    return combine_fits([fits[0], *(replace(share_design(fit, fits[0]), call=fit.call) for fit in fits[1:])])


def _describe_fit(fit: Fit) -> dict[str, object]:
    """Return the properties that must match, by their names in an error message."""
    model, metadata, specification = fit.model, fit.model.metadata, fit.specification
    spec, family = metadata.spec, fit.family
    factors = spec.factors if spec else {}
    is_shape_estimated = family.extra_parameter_count > family.fix_parameters().extra_parameter_count
    return {
        "family": family.name,
        "link": family.link_name,
        "fixed theta": None if is_shape_estimated else fit.theta,
        "fixed power": None if is_shape_estimated else fit.power,
        "response": metadata.response_name,
        "response levels": metadata.levels,
        "terms": list(metadata.terms),
        **{f"levels of {name}": factor.levels for name, factor in factors.items()},
        **{f"contrasts of {name}": factor.contrast for name, factor in factors.items()},
        "columns": metadata.column_names,
        "offsets": (list(spec.offsets) if spec else [], metadata.offset),
        "grouping": spec and spec.grouping and spec.grouping.name,
        "likelihood": specification.likelihood.__name__,
        "method": model.method.name,
        "label smoothing": specification.label_smoothing,
        "covariance": model.cov_type,
        "number of clusters": model.cluster_counts,
        "survey design": metadata.is_survey,
        "weights": fit.call and sorted(fit.call.options.per_row.keys() & {"weights", "freq_weights"}),
        "number of observations": fit.nobs,
    }
