"""The public types that every format is read into."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dffdm._geometry.blendshapes import BLENDSHAPE_NAMES
from dffdm._image import loading
from dffdm._utils.arrays import Array, FloatArray, ImageArray
from dffdm.errors import DataError

POINT_COUNT = 68
DETAIL_SHAPES = {
    "points": (POINT_COUNT, 2),
    "poses": (3,),
    "eyes_open": (2,),
    "irises": (2, 2),
    "eye_gaze": (2,),
    "blendshapes": (len(BLENDSHAPE_NAMES),),
}
UNKNOWN: Any = np.float32("nan")


@dataclass(frozen=True, eq=False)
class LabelledPicture:
    """An image and its N faces. Coordinates are pixels of the image after EXIF orientation."""

    file: Path
    width: int
    height: int
    boxes: FloatArray  # (N, 4): x1, y1, x2, y2
    landmarks: FloatArray  # (N, 5, 2), NaN where unknown
    ignore: Array  # (N,) bool: neither a positive nor background
    labels: dict[str, Any] = field(default_factory=dict)  # the image's other columns
    face_labels: list[dict[str, Any]] = field(default_factory=list)  # each face's other columns
    # These are read-only, and NaN where unknown.
    points: FloatArray = UNKNOWN  # (N, 68, 2), in iBUG's order
    poses: FloatArray = UNKNOWN  # (N, 3): yaw, pitch and roll in degrees
    eyes_open: FloatArray = UNKNOWN  # (N, 2) from 0 to 1, the image's left eye first
    irises: FloatArray = UNKNOWN  # (N, 2, 2), the image's left one first
    eye_gaze: FloatArray = UNKNOWN  # (N, 2): yaw and pitch in degrees
    blendshapes: FloatArray = UNKNOWN  # (N, 52) from 0 to 1, in the order of `BLENDSHAPE_NAMES`

    def __post_init__(self) -> None:
        for name, row_shape in DETAIL_SHAPES.items():
            values, shape = np.asarray(getattr(self, name), np.float32), (len(self.boxes), *row_shape)
            if values.shape != shape or values.flags.writeable:  # broadcasting is slow, but its result takes no memory
                values = np.broadcast_to(values, shape)
            object.__setattr__(self, name, values)

    @property
    def faces(self) -> FloatArray:
        """The boxes that are not ignored."""
        return self.boxes[np.logical_not(self.ignore)]

    def has_labels(self, *names: str) -> Array:
        """For each face, whether it has a known value in any of the fields `names`."""
        arrays = [getattr(self, name) for name in names]
        return np.logical_or.reduce([np.isfinite(array).any(tuple(range(1, array.ndim))) for array in arrays])

    def pixels(self) -> ImageArray:
        """Decode the image. Raises DataError if the labels are for another size."""
        pixels, *size = loading.load(self.file)
        check_same_size(self.file, (self.width, self.height), tuple(size))
        return pixels


@dataclass(frozen=True)
class LabelledSet:
    format: str
    pictures: list[LabelledPicture]
    boxed: bool = True  # False if each image holds a face whose box is unknown (NaN)
    notes: tuple[str, ...] = ()  # caveats to report with any result
    sources: tuple[Path, ...] = ()  # the label files, or their directory


def check_same_size(file: Path, stated: tuple[float, ...], actual: tuple[int, ...]) -> None:
    if stated != actual:
        cause = "they were made without its EXIF rotation" if stated == actual[::-1] else "it was resized"
        raise DataError(
            f"{file} is {actual[0]}x{actual[1]} as displayed, but its labels are for {stated[0]:g}x{stated[1]:g}; "
            f"perhaps {cause}"
        )
