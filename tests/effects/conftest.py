import pytest

import glmkit as gk


@pytest.fixture
def births():
    return gk.datasets.birthwt()
