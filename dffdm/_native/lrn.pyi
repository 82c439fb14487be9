from typing import Any

from dffdm._utils.arrays import FloatArray

__pyx_capi__: dict[str, Any]

def normalise(x: FloatArray, out: FloatArray, size: int, alpha: float, beta: float, bias: float, isa: int) -> None: ...
