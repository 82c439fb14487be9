from collections.abc import Callable

from dffdm._utils.arrays import Array
from dffdm.faces import Faces

type _Cost = Callable[[Track, Detection], float]

class Detection:
    faces: Faces
    index: int
    score: float

class Track:
    id: int
    first_seen: float
    last_seen: float
    hits: int
    misses: int
    points: list[complex]
    size: float
    detection: Detection
    is_ambiguous: bool
    appearance: Array | None
    def __init__(self, detection: Detection, now: float) -> None: ...

def make_detections(faces: Faces) -> list[Detection]: ...
def associate(
    tracks: list[Track], detections: list[Detection], max_distance: float = 1, compare_appearance: _Cost | None = None
) -> dict[int, Track]: ...
def update_tracks(
    tracks: list[Track], faces: Faces, now: float, compare_appearance: _Cost | None = None
) -> list[Track]: ...
def write_smoothed(tracks: list[Track], faces: Faces) -> None: ...
