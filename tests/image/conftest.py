import numpy as np
import pytest


@pytest.fixture(scope="module")
def small(hopper):
    return np.ascontiguousarray(hopper[::5, ::5])
