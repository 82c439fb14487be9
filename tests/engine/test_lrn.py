import numpy as np
import pytest

from dffdm._engine import isa
from dffdm._engine.operations import Lrn
from dffdm._native import lrn


@pytest.mark.parametrize("isa_index", isa.SUPPORTED.values(), ids=isa.SUPPORTED)
@pytest.mark.parametrize("channels", [1, 7, 96])
def test_fast_lrn_relative_error_is_below_1e_3(isa_index, channels):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(999, channels)) * np.logspace(-3, 6, 999)[:, None]).astype(np.float32)
    expected = Lrn(inputs=(0,)).apply(x[None].astype(float))[0]
    lrn.normalise(x, x, 5, 1e-4, 0.75, 1, isa_index)
    assert np.abs(x / expected - 1).max() < 1e-3


def test_lrn_rejects_mismatched_shapes():
    with pytest.raises(ValueError, match="one shape"):
        lrn.normalise(np.zeros((2, 3), np.float32), np.zeros((2, 2), np.float32), 5, 1e-4, 0.75, 1, 0)
