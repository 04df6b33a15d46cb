"""Which kinds of fit refuse which analyses."""

from fit_kinds import KINDS


def select_kinds(condition):
    return {name for name, kind in KINDS.items() if condition(kind)}


def select_families(*families):
    return select_kinds(lambda kind: kind.family in families)


ALL = set(KINDS)
POOLED = select_kinds(lambda kind: kind.interface == "pooled")
STRATA = select_kinds(lambda kind: "strata" in kind.grouping)
MIXED = select_kinds(lambda kind: "|" in kind.grouping)
GEE = select_kinds(lambda kind: "correlation" in kind.options)
SURVEY = select_kinds(lambda kind: "survey" in kind.options)
ROBUST = SURVEY | select_kinds(lambda kind: kind.options.keys() & {"cluster", "cov", "weights"})
SHRUNKEN = {"ridge", "elastic_net", "strata_lasso", "survey_ridge"}
NO_PROFILES = SHRUNKEN | {"flac", "median"}
ORDINAL, BINARY = select_families("ordinal"), select_families("bernoulli")
CLASSES = select_families("categorical", "ordinal")
NO_CLASSES = ALL - BINARY - CLASSES - {"quasibinomial"}
CONTINUOUS = select_families("gaussian", "gamma", "inverse_gaussian", "tweedie")
NO_RATIOS = select_families("gaussian") | {"probit"}
POOLED_ROWS = "one table of training rows"

# The analyses, the kinds that refuse them, and a pattern of the message. The first row that matches applies.
REFUSALS = [
    (
        "flic flac marginal_effects adjusted_predictions standardized_risks classify choose_threshold "
        "evaluate new_row_evaluation cross_validation plot_effect plot_diagnostics",
        STRATA,
        "needs absolute risks",
    ),
    ("fmi", ALL - POOLED, "needs a fit from gk.pool"),
    ("tidy_thresholds test_proportional_odds", ALL - ORDINAL, "has no thresholds"),
    ("test_proportional_odds", {"ordinal_cluster"}, "is a likelihood-ratio test"),
    ("group_test group_variation group_effects", ALL - MIXED, "needs a model with a random intercept"),
    ("group_effects", MIXED & POOLED, "saved or pooled model"),
    ("influence dfbetas validate", MIXED, "not available with a random intercept"),
    ("likelihood", SURVEY, "survey fit has no log-likelihood"),
    ("odds_ratios exact_inference", NO_RATIOS, "not a ratio"),
    ("exact_inference pairwise adjusted_predictions standardized_risks", {"arrays"}, "no variable 'g'"),
    ("exact_inference", ALL - select_families("bernoulli", "poisson"), "needs the binomial family"),
    ("exact_inference", ROBUST | MIXED, "assumes independent observations"),
    ("exact_inference", {"poisson"}, "exceeds its limit"),
    ("anova hypothesis pool exact_inference influence dfbetas", SHRUNKEN, "standard errors"),
    ("vif", SHRUNKEN | {"separated"}, "needs finite estimates with standard errors"),
    ("classify choose_threshold", NO_CLASSES, "does not predict classes"),
    ("choose_threshold", CLASSES, "needs two classes"),
    ("evaluate new_row_evaluation cross_validation", CONTINUOUS, "predicts neither"),
    ("validate", {"quasibinomial"}, "whole numbers"),
    ("validate", ALL - BINARY, "needs a binary response"),
    (
        "history residuals quantile_residuals sensitivity_table plot_profile plot_history plot_diagnostics "
        "flic flac exact_inference influence dfbetas evaluate cross_validation validate "
        "test_proportional_odds",
        POOLED,
        POOLED_ROWS,
    ),
    ("group_test group_variation r_squared", POOLED & MIXED, POOLED_ROWS),
    ("vif", POOLED & ROBUST, POOLED_ROWS),
    ("update pool compare r_squared", POOLED, "[Pp]ooled fit"),
    ("profile_intervals", POOLED - {"pooled_firth"}, "pooled only for Firth"),
    ("profile_intervals", SURVEY, "survey fit has no profile"),
    ("profile_intervals", ROBUST | NO_PROFILES, "Profile likelihood needs"),
    ("plot_profile", ROBUST - SHRUNKEN, "takes the likelihood as correct"),
    ("plot_profile", NO_PROFILES, "A profile needs"),
    ("flic flac", {"firth_cluster"}, "no robust covariance"),
    ("flic flac", ALL - {"firth"}, "corrects a converged Firth logistic regression"),
    ("quantile_residuals", STRATA, "no quantile residuals"),
    (
        "quantile_residuals",
        select_families("categorical", "quasipoisson", "quasibinomial"),
        "known distribution",
    ),
    ("influence dfbetas", STRATA, "each row's own likelihood"),
    ("influence dfbetas", GEE, "those of independent rows"),
    ("sensitivity_table", GEE, "GEE does not have"),
    ("validate", STRATA | GEE, "does not support strata"),
    ("validate cross_validation", {"two_way"}, "one cluster= column"),
    ("validate", {"survey_replicates"}, "replicate weights do not identify"),
    ("validate", {"dask"}, "rows in memory"),
    ("validate pool", {"separated"}, "finite estimate"),
    ("update", {"arrays"}, "made by gk.glm"),
    ("risk_table", STRATA, "needs absolute risks"),
    ("risk_table", select_families("gaussian"), "attributable_fraction=True needs"),
    ("risk_table", {"arrays"}, "no variable 'g'"),
    ("additive_interaction", NO_RATIOS | CLASSES, "ratios of one outcome"),
    ("additive_interaction", {"arrays"}, "no variable 'sex'"),
    ("subgroups", {"arrays", "dask"}, "a table in memory"),
    ("table", {"arrays"}, "Crude estimates need a formula"),
]


def find_refusal(kind_name, analysis_name):
    for analyses, kinds, pattern in REFUSALS:
        if analysis_name in analyses.split() and kind_name in kinds:
            return pattern
    return None
