from typing import Any

from dffdm._support.arrays import Floats

__pyx_capi__: dict[str, Any]

def suppress(
    rows: Floats, overlap: float = 0.3, blend: float = 1, nested: float = 1, trusted: float = ..., pool: bool = False
) -> Floats: ...
def two_stage(rows: Floats, overlap: float, score_margin: float, inside: float, size_margin: float) -> Floats: ...
