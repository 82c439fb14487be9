"""What a tracker returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, overload

from dffdm._utils.arrays import Array
from dffdm.faces import Face, Faces


class TrackedFace(Face):
    """A face with the id of its track, which does not identify a person."""

    @property
    def id(self) -> int:
        return int(self._get_field("ids"))

    def to_dict(self) -> dict[str, Any]:
        return {"id": self.id, **super().to_dict()}

    def __repr__(self) -> str:
        return super().__repr__().replace("(", f"(id={self.id}, ", 1)


class TrackedFaces(Faces):
    """The smoothed faces of one frame, best first."""

    _face_type = TrackedFace

    @property
    def ids(self) -> Array:
        """int64 (N,), from 1."""
        return self.fields["ids"]

    if TYPE_CHECKING:

        @property
        def largest(self) -> TrackedFace | None: ...
        def __iter__(self) -> Iterator[TrackedFace]: ...
        @overload
        def __getitem__(self, index: int) -> TrackedFace: ...
        @overload
        def __getitem__(self, index: slice | Array) -> Self: ...
        def __getitem__(self, index: Any) -> Any: ...


class Event(NamedTuple):
    """A change. For "target", `id` is the new target's, or None when there is none.

    A "blink" needs `details`, and comes on the frame on which the eyes open again.
    """

    kind: Literal["entered", "left", "target", "blink"]
    id: int | None


@dataclass
class Scene:
    """The tracker's result for one frame."""

    faces: TrackedFaces  # those visible on this frame
    target: TrackedFace | None  # while its track is lost, it keeps its last position
    gaze: tuple[float, float]  # toward the target, from (-1, -1) at the top left to (1, 1)
    present: bool  # there is a confirmed track, visible or lost
    events: list[Event]
    checked: bool = True  # False if the motion gate skipped the detector

    def to_dict(self) -> dict[str, Any]:
        """Plain numbers, ready for JSON."""
        return {
            "width": self.faces.width,
            "height": self.faces.height,
            "faces": [face.to_dict() for face in self.faces],
            "target": None if self.target is None else self.target.id,
            "held": None if self.target is None or self.target.id in self.faces.ids else self.target.to_dict(),
            "gaze": [round(self.gaze[0], 4), round(self.gaze[1], 4)],
            "present": self.present,
            "events": [{"kind": kind, "id": track_id} for kind, track_id in self.events],
        }
