"""Type aliases for the arrays that pass between modules."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.integer]
type Bools = NDArray[np.bool_]
# pandas' classes are not subscriptable at run time. An alias is evaluated lazily, so that `inspect.signature`
# works on the public functions that return one.
type FloatSeries = pd.Series[float]
type LabelSeries = pd.Series[Any]
type Sparse = Any  # a SciPy sparse array; SciPy ships no type information
