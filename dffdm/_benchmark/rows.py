"""The rows of the runtime table: their type, the paper's results, and JSON serialization."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from dffdm._utils.settings import Range, parse_settings
from dffdm.errors import DataError

MAX_FILE_BYTES = 16 << 20
type NonNegative = Annotated[float, Range(0, 1e12)]


@dataclass(frozen=True)
class Timing:
    """One model on one device, for a frame of 360x640. What was not measured is None."""

    source: str  # "measured" or "published"
    machine: str
    device: str
    model: str
    frame_ms: Annotated[float, Range(1e-6, 1e12)]
    threads: int | None = None
    convolution_ms: NonNegative | None = None
    pooling_ms: NonNegative | None = None
    lrn_ms: NonNegative | None = None
    svm_ms: NonNegative | None = None
    nms_ms: NonNegative | None = None
    cpu_ms: NonNegative | None = None  # summed over threads
    joules: NonNegative | None = None  # of the whole CPU package, other processes included
    cold_start_ms: NonNegative | None = None  # from starting Python to the first face
    peak_mb: NonNegative | None = None
    error: NonNegative | None = None  # relative to the NumPy reference


# Table 1 of "Deep Feature-based Face Detection on Mobile Devices", and the laptop in its text ("about 1 second").
PUBLISHED = [
    Timing("published", machine, device, "alexnet", 1000 * seconds)
    for machine, device, seconds in [
        ("Moto G (Snapdragon 400)", "Adreno 305, RenderScript", 36.7),
        ("HTC One M7 (Snapdragon 600)", "Adreno 320, RenderScript", 31.2),
        ("Samsung Galaxy S4 (Snapdragon 600)", "Adreno 320, RenderScript", 28.0),
        ("Nexus 5 (Snapdragon 800)", "Adreno 330, RenderScript", 11.9),
        ("LG G3 (Snapdragon 801)", "Adreno 330, RenderScript", 10.3),
        ("Nexus 6 (Snapdragon 805)", "Adreno 420, RenderScript", 5.7),
        ("Core i7, 4th generation", "GeForce GTX 850M, OpenCL", 1.0),
    ]
]


def format_json(rows: list[Timing]) -> str:
    return json.dumps({"rows": [asdict(row) for row in rows]}, indent=1)


def read_measured(path: Path) -> list[Timing]:
    """The measured rows of a file that `dffdm bench --json` wrote."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DataError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    try:
        saved = json.loads(path.read_bytes())["rows"]
        rows = [parse_settings(Timing, row, f"row {number}") for number, row in enumerate(saved, 1)]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise DataError(f"{path}: not the output of dffdm bench --json ({error})") from error
    if not (measured := [row for row in rows if row.source == "measured"]):
        raise DataError(f'{path}: it has no row whose source is "measured"')
    return measured
