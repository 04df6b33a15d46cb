"""Three small public tables, for examples and tests.

They are other people's data, and glmkit's MIT licence does not cover them. ``SOURCES.md``, in
this directory, gives the source, credit and terms of each.
"""

from pathlib import Path

import pandas as pd

__all__ = ["birthwt", "titanic", "warpbreaks"]


def titanic() -> pd.DataFrame:
    """Survival of the 2,201 people aboard the Titanic, as counts.

    These are real separated data: every child in the first and second class survived.

    Returns
    -------
    pandas.DataFrame
        32 rows, one for each combination of ``Class`` (1st, 2nd, 3rd, Crew), ``Sex`` (Male, Female),
        ``Age`` (Child, Adult) and ``Survived`` (No, Yes), with the number of people in ``Freq``.
        The four are categorical columns with their levels in this order, as in R.

    Notes
    -----
    Collected by the British Board of Trade, and compiled by Dawson, R. J. MacG. (1995), "The 'Unusual
    Episode' Data Revisited", *Journal of Statistics Education* 3. Exported from ``Titanic`` in R's
    datasets package, which is distributed under the GPL (version 2 or 3), not the MIT licence.
    """
    return _load_dataset(
        "titanic",
        Class=["1st", "2nd", "3rd", "Crew"],
        Sex=["Male", "Female"],
        Age=["Child", "Adult"],
        Survived=["No", "Yes"],
    )


def birthwt() -> pd.DataFrame:
    """Risk factors for low birth weight in 189 births.

    Returns
    -------
    pandas.DataFrame
        189 rows of whole numbers: ``low`` (1 if the birth weight is under 2.5 kg), ``age`` (the
        mother's, in years), ``lwt`` (her weight in pounds at the last menstrual period), ``race``
        (1 white, 2 black, 3 other), ``smoke`` (1 if she smoked during pregnancy), ``ptl`` (previous
        premature labours), ``ht`` (1 for a history of hypertension), ``ui`` (1 for uterine
        irritability), ``ftv`` (physician visits in the first trimester) and ``bwt`` (birth weight
        in grams).

    Notes
    -----
    Collected at Baystate Medical Center, Springfield, Massachusetts, in 1986, and published by Hosmer,
    D. W. and Lemeshow, S. (1989), *Applied Logistic Regression*, Wiley. Exported from ``birthwt`` in
    Venables and Ripley's R package MASS, which is distributed under the GPL (version 2 or 3), not the
    MIT licence.
    """
    return _load_dataset("birthwt")


def warpbreaks() -> pd.DataFrame:
    """Breaks in yarn during weaving, on 54 looms.

    Returns
    -------
    pandas.DataFrame
        54 rows: ``breaks`` (in a fixed length of yarn), ``wool`` (A, B) and ``tension`` (L, M, H).
        The last two are categorical columns with their levels in this order, as in R.

    Notes
    -----
    Published by Tippett, L. H. C. (1950), *Technological Applications of Statistics*, Wiley, page 106.
    Exported from ``warpbreaks`` in R's datasets package, which is distributed under the GPL (version
    2 or 3), not the MIT licence.
    """
    return _load_dataset("warpbreaks", wool=["A", "B"], tension=["L", "M", "H"])


def _load_dataset(name: str, **levels: list[str]) -> pd.DataFrame:
    # R's order of levels gives R's reference levels, and so the coefficients that textbooks print.
    dtypes = {column: pd.CategoricalDtype(order) for column, order in levels.items()}
    return pd.read_csv(Path(__file__).with_name(f"{name}.csv"), dtype=dtypes)
