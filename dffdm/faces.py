"""Detection results."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from dffdm._geometry import boxes, face_points
from dffdm._geometry.blendshapes import BLENDSHAPE_NAMES
from dffdm._geometry.quality import compute_quality
from dffdm._image import alignment, loading, resampling
from dffdm._image.loading import CHANNELS, ImageLike, ImageView, YuvImage
from dffdm._utils.arrays import Array, FloatArray, ImageArray
from dffdm.errors import ImageError, ModelError

if TYPE_CHECKING:
    from PIL.Image import Image

# Left and right are the viewer's, on an upright face.
LANDMARK_NAMES = ("left_eye", "right_eye", "nose", "left_mouth", "right_mouth")
LANDMARK_COLUMNS = tuple(f"{name}_{axis}" for name in LANDMARK_NAMES for axis in "xy")
POINT_COLUMNS = tuple(f"point_{index}_{axis}" for index in range(68) for axis in "xy")
POSE_COLUMNS, EYE_COLUMNS = ("yaw", "pitch", "roll"), ("left_eye_open", "right_eye_open")
IRIS_COLUMNS, GAZE_COLUMNS = ("left_iris_x", "left_iris_y", "right_iris_x", "right_iris_y"), ("gaze_yaw", "gaze_pitch")
# The table columns for each key of `Face.to_dict`.
FACE_COLUMNS = {"box": ("x1", "y1", "x2", "y2"), "score": ("score",), "landmarks": LANDMARK_COLUMNS}
DETAIL_COLUMNS = {
    "pose": POSE_COLUMNS,
    "eyes_open": EYE_COLUMNS,
    "mouth_open": ("mouth_open",),
    "distance": ("distance",),
    "points": POINT_COLUMNS,
    "quality": ("quality",),
    "irises": IRIS_COLUMNS,
    "eye_gaze": GAZE_COLUMNS,
    "blendshapes": BLENDSHAPE_NAMES,
}
_COORDINATE_FIELDS = "unclipped_boxes", "landmarks", "points", "irises"
_MAX_REPR_FACES = 10

type Fields = dict[str, Array]  # each array has one row per face
type _PilImage = Image  # evaluated lazily
type _MaybeNone = Any  # as in typeshed: None is possible, but callers know when, and need not check


class Face:
    """One face. Coordinates are pixels of the image as displayed."""

    def __init__(self, faces: Faces[Any], index: int) -> None:
        self._faces, self._index = faces, index

    def _get_field(self, name: str) -> Any:
        field = self._faces.fields.get(name)
        return None if field is None else field[self._index]

    @property
    def box(self) -> FloatArray:
        """x1, y1, x2, y2, clipped to the image."""
        return self._faces.boxes[self._index]

    @property
    def unclipped_box(self) -> FloatArray:
        return self._get_field("unclipped_boxes")

    @property
    def score(self) -> float:
        return float(self._get_field("scores"))

    @property
    def landmarks(self) -> FloatArray | _MaybeNone:
        """(5, 2): eyes, nose and mouth corners, the viewer's left first. None if the model has none."""
        return self._get_field("landmarks")

    @property
    def visible(self) -> float:
        """The fraction of the unclipped box inside the image."""
        return float(self._faces[self._index : self._index + 1].visible[0])

    @property
    def turn(self) -> int:
        """The counterclockwise rotation in degrees at which it was detected; 0 without `rotations`."""
        return int(self._get_field("turns") or 0)

    @property
    def points(self) -> FloatArray | _MaybeNone:
        """(68, 2), in iBUG's order. This and the next eight are None without `details`."""
        return self._get_field("points")

    @property
    def pose(self) -> FloatArray | _MaybeNone:
        """Yaw, pitch and roll in degrees: positive toward the image's left, upward, and clockwise."""
        return self._get_field("poses")

    @property
    def eyes_open(self) -> FloatArray | _MaybeNone:
        """(2,) from 0 to 1, the viewer's left first. Under 0.5 is closed."""
        return self._get_field("eyes_open")

    @property
    def mouth_open(self) -> float | _MaybeNone:
        """From 0 to 1."""
        return None if self.points is None else float(self._get_field("mouth_open"))

    @property
    def irises(self) -> FloatArray | _MaybeNone:
        """(2, 2): their centers, the viewer's left first. None if the details model has no eye network."""
        return self._get_field("irises")

    @property
    def eye_gaze(self) -> FloatArray | _MaybeNone:
        """Yaw and pitch in degrees from the line to the camera, signed as in `pose`. None whenever `irises` is."""
        return self._get_field("eye_gaze")

    @property
    def blendshapes(self) -> dict[str, float] | _MaybeNone:
        """From 0 to 1, by ARKit's names, in which left is the person's. None if the details model has none."""
        values = self._get_field("blendshapes")
        return None if values is None else dict(zip(BLENDSHAPE_NAMES, values.tolist(), strict=True))

    @property
    def quality(self) -> float | _MaybeNone:
        """Fitness for recognition from 0 to 1, by size, sharpness, pose and occlusion. Under 0.5 is unreliable."""
        quality = self._faces.quality
        return None if quality is None else float(quality[self._index])

    def distance(self, field_of_view: float = 60) -> float | _MaybeNone:
        """Meters from the camera, for an average face. `field_of_view` is in degrees along the longer side."""
        if not 0 < field_of_view < 180:
            raise ValueError(f"field_of_view is in degrees, above 0 and under 180, not {field_of_view}")
        if self.points is None:
            return None
        size = self._faces.width, self._faces.height
        return face_points.estimate_distance(self.points, self.pose, size, field_of_view)

    def crop(self, image: ImageLike, margin: float = 0, color: str = "rgb") -> ImageArray:
        """The face's pixels, never empty. An RGB or BGR array keeps its channel order; other inputs give RGB.

        `margin` is the fraction of the box size to add on each side. `color` is the pixel format of a camera buffer.
        """
        if not 0 <= margin < math.inf:
            raise ValueError(f"margin must be a finite fraction from 0 up, not {margin}")
        pixels = self._faces._load_image(image, "rgb" if color == "bgr" else color)
        height, width, _ = pixels.shape
        scale = np.array([width / self._faces.width, height / self._faces.height] * 2)
        padding = margin * (self.box[2:] - self.box[:2])
        x1, y1, x2, y2 = ((self.box + np.r_[-padding, padding]) * scale).clip(0, (width, height) * 2)
        left, top = min(int(x1), width - 1), min(int(y1), height - 1)
        right, bottom = max(math.ceil(x2), left + 1), max(math.ceil(y2), top + 1)
        if isinstance(pixels, YuvImage):
            return resampling.resize(pixels, right - left, bottom - top, (left, top, right, bottom))
        return pixels[top:bottom, left:right].copy()

    def align(self, image: ImageLike, size: alignment.Size = alignment.ALIGNED_SIZE, color: str = "rgb") -> ImageArray:
        """The face warped onto ArcFace's five-point template.

        `size` is one number, or a width and a height. `color` and the channel order are as in `crop`.
        """
        landmarks = self.landmarks if self.points is None else face_points.extract_landmarks(self.points)
        if landmarks is None:
            raise ModelError("this face's model gives no landmarks to align by; detect it with details=True")
        pixels = self._faces._load_image(image, "rgb" if color == "bgr" else color)
        scale_x, scale_y = pixels.shape[1] / self._faces.width, pixels.shape[0] / self._faces.height
        return alignment.align_face(pixels, [complex(x * scale_x, y * scale_y) for x, y in landmarks.tolist()], size)

    def to_dict(self) -> dict[str, Any]:
        """Rounded values, ready for JSON."""
        values = {"box": _round(self.box, 2), "score": round(self.score, 4), "landmarks": _round(self.landmarks, 2)}
        if self.points is not None:
            values |= {"points": _round(self.points, 2), "pose": _round(self.pose, 2)}
            values |= {"eyes_open": _round(self.eyes_open, 3), "mouth_open": _round(self.mouth_open, 3)}
            values |= {"distance": _round(self.distance(), 3), "quality": _round(self.quality, 3)}
            shapes = _round(self._get_field("blendshapes"), 3)
            values |= {"irises": _round(self.irises, 2), "eye_gaze": _round(self.eye_gaze, 2)}
            values["blendshapes"] = shapes and dict(zip(BLENDSHAPE_NAMES, shapes, strict=True))
        return values

    def __repr__(self) -> str:
        pose = "" if self.pose is None else f", pose={_round(self.pose, 1)}"
        return f"{type(self).__name__}(box={_round(self.box, 1)}, score={self.score:.3f}{pose})"


class Faces[F: Face = Face]:
    """The faces of one image, by descending score. An empty one is false, and has arrays of length 0.

    `fields` has at least `unclipped_boxes`, which are unclipped, and `scores`.
    """

    _face_type: type[Any] = Face

    def __init__(self, fields: Fields, width: int, height: int) -> None:
        self.fields, self.width, self.height = fields, width, height

    @classmethod
    def from_scored_boxes(cls, scored: Array, width: int, height: int) -> Self:
        """From (N, 5): x1, y1, x2, y2 and the score."""
        return cls({"unclipped_boxes": scored[:, :4], "scores": scored[:, 4]}, width, height)

    @classmethod
    def concatenate(cls, parts: Sequence[Faces[Any]]) -> Self:
        """Concatenate, keeping the fields that all parts have."""
        names = [name for name in parts[0].fields if all(name in part.fields for part in parts)]
        fields = {name: np.concatenate([part.fields[name] for part in parts]) for name in names}
        return cls(fields, parts[0].width, parts[0].height)

    @property
    def scored_boxes(self) -> FloatArray:
        """(N, 5): the unclipped boxes and their scores, for NMS."""
        return np.column_stack([self.unclipped_boxes, self.scores])

    @property
    def unclipped_boxes(self) -> FloatArray:
        return self.fields["unclipped_boxes"]

    @cached_property
    def boxes(self) -> FloatArray:
        """(N, 4): x1, y1, x2, y2, clipped to the image."""
        return boxes.clip_boxes(self.unclipped_boxes, self.width, self.height)

    @property
    def scores(self) -> FloatArray:
        """(N,), from 0 to 1."""
        return self.fields["scores"]

    @property
    def landmarks(self) -> FloatArray | _MaybeNone:
        """(N, 5, 2), or None for a model without them. They may lie outside the image."""
        return self.fields.get("landmarks")

    @property
    def points(self) -> FloatArray | _MaybeNone:
        """(N, 68, 2). This and the next seven are None without `details`; see `Face`."""
        return self.fields.get("points")

    @property
    def poses(self) -> FloatArray | _MaybeNone:
        return self.fields.get("poses")

    @property
    def eyes_open(self) -> FloatArray | _MaybeNone:
        return self.fields.get("eyes_open")

    @property
    def mouth_open(self) -> FloatArray | _MaybeNone:
        return self.fields.get("mouth_open")

    @property
    def irises(self) -> FloatArray | _MaybeNone:
        return self.fields.get("irises")

    @property
    def eye_gaze(self) -> FloatArray | _MaybeNone:
        return self.fields.get("eye_gaze")

    @property
    def blendshapes(self) -> FloatArray | _MaybeNone:
        """(N, 52), with the columns of `dffdm.BLENDSHAPE_NAMES`."""
        return self.fields.get("blendshapes")

    @cached_property
    def quality(self) -> FloatArray | _MaybeNone:
        if "sharpness" not in self.fields:
            return None
        sharpness, presence = self.fields["sharpness"], self.fields["presence"]
        return compute_quality(self.unclipped_boxes, sharpness, self.poses, self.visible, presence)

    @property
    def visible(self) -> Array:
        """(N,): the fraction of each unclipped box inside the image."""
        return boxes.compute_area(self.boxes) / np.maximum(boxes.compute_area(self.unclipped_boxes), np.float32(1e-12))

    @property
    def largest(self) -> F | _MaybeNone:
        """The face with the largest box, or None if there is none."""
        return self[int(boxes.compute_area(self.boxes).argmax())] if len(self) else None

    def draw(self, image: ImageLike, color: str = "rgb") -> _PilImage:
        """A PIL copy of `image` with the boxes, scores and landmarks drawn on it."""
        from PIL.Image import fromarray

        from dffdm._image.drawing import draw_faces

        pixels = np.asarray(self._load_image(image, color, for_display=True))
        return draw_faces(fromarray(pixels), self, [f"{score:.2f}" for score in self.scores])

    def to_records(self) -> list[dict[str, Any]]:
        """One flat row per face, with the columns of `dffdm detect --csv` except `file` and `frame`."""
        return [{"width": self.width, "height": self.height} | flatten_face(face.to_dict()) for face in self]

    def transform(self, transform: Callable[[Array], Array], width: int, height: int) -> Self:
        """Map all coordinates by `transform` of (N, 2) points. It may scale or, without poses, rotate by 90 degrees."""
        fields = dict(self.fields)
        for name in fields.keys() & _COORDINATE_FIELDS:
            fields[name] = transform(fields[name].reshape(-1, 2)).reshape(fields[name].shape)
        corners = fields["unclipped_boxes"].reshape(-1, 2, 2)
        fields["unclipped_boxes"] = np.sort(corners, 1).reshape(-1, 4)
        return type(self)(fields, width, height)

    def _load_image(self, image: ImageLike, color: str, for_display: bool = False) -> ImageView:
        """Load the image that the faces were detected in, rejecting a camera buffer in another pixel format."""
        yuv420_shape = self.height * 3 / 2, self.width
        if color in CHANNELS and getattr(image, "shape", None) in (yuv420_shape, (*yuv420_shape, 1)):
            raise ImageError('the array has the shape of a camera buffer; give color="nv12", "nv21" or "i420"')
        load = loading.load_for_display if for_display or not loading.is_decoded(image) else loading.as_image_view
        pixels, width, height = load(image, color)
        if color not in CHANNELS and (width == self.width) != (height == self.height):
            raise ImageError(
                f"the buffer is {width}x{height} as {color}, but the face was found in {self.width}x{self.height}; "
                "give both calls the same color, or the same result of dffdm.pictures.from_buffer"
            )
        return pixels

    def __len__(self) -> int:
        return len(self.fields["scores"])

    def __iter__(self) -> Iterator[F]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> F: ...
    @overload
    def __getitem__(self, index: slice | Array) -> Self: ...
    def __getitem__(self, index: int | slice | Array) -> F | Self:
        """A `Face` for an integer; `Faces` for a slice or a mask."""
        if isinstance(index, int | np.integer):
            return self._face_type(self, range(len(self))[index])
        return type(self)({name: field[index] for name, field in self.fields.items()}, self.width, self.height)

    def __repr__(self) -> str:
        header = f"<{type(self).__name__}: {len(self)} in a {self.width}x{self.height} image"
        lines = [header, *map(repr, self[:_MAX_REPR_FACES])]
        if len(self) > _MAX_REPR_FACES:
            lines.append("...")
        return "\n  ".join(lines) + ">"


def flatten_face(values: dict[str, Any]) -> dict[str, Any]:
    """Convert the result of `Face.to_dict` to a table row. Missing landmarks are None."""
    groups = FACE_COLUMNS | DETAIL_COLUMNS
    row = {key: value for key, value in values.items() if key not in groups}
    for key, columns in groups.items():
        if key in values:
            value = list(values[key].values()) if isinstance(values[key], dict) else values[key]
            cells = [None] * len(columns) if value is None else np.ravel(value).tolist()
            row.update(zip(columns, cells, strict=True))
    return row


def _round(values: Array | float | None, digits: int) -> Any:
    return None if values is None else np.round(np.asarray(values, float), digits).tolist()
