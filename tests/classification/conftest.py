import numpy as np
import pytest

import glmkit as gk


@pytest.fixture(scope="module")
def data():
    births = gk.datasets.birthwt()
    return births.assign(weight=np.where(births.low == 1, "low", "normal"), group=births.race.astype(str))


@pytest.fixture(scope="module")
def fit(data):
    return gk.glm("weight ~ age + lwt + smoke", data, "bernoulli", event="low")
