import numpy as np

from dffdm._engine import isa


def test_wide_instruction_sets_are_detected():
    """Otherwise results would be correct but several times slower, and the parity tests would skip the wide kernels."""
    known = np.show_config("dicts")["SIMD Extensions"]
    names = {*known["baseline"], *known.get("found", ())}
    for isa_name, numpy_names in {"avx2": {"AVX2", "X86_V3"}, "avx512": {"AVX512_SKX", "X86_V4"}}.items():
        assert isa_name in isa.SUPPORTED or not names & numpy_names
