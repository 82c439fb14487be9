"""The settings in the file of a model of kind `landmarks`. reference.py specifies their effect.

The graph takes a square region of interest (ROI) in which the face is upright, and has a 1x1 output.
An optional second one has the blendshapes' logits. An optional second graph takes a square around each eye.
"""

from dataclasses import dataclass
from typing import Annotated

from dffdm._utils.settings import Fraction, Range

type Context = Annotated[float, Range(0.5, 4)]

LANDMARK_GRAPH, EYE_GRAPH = "landmarks", "eyes"
# Offsets from the ROI's center, the head's rotation matrix relative to the ROI, and then logits.
POINTS, ROTATION, EYES, MOUTH, PRESENCE = slice(0, 136), slice(136, 145), slice(145, 147), 147, 148
OUTPUT_CHANNELS = 149
# The iris's offset from the ROI's center, x and y of the gaze's unit vector in the ROI's axes, and then logits.
IRIS, GAZE, EYE_OPEN, EYE_SHAPES = slice(0, 2), slice(2, 4), 4, slice(5, 10)
EYE_OUTPUT_CHANNELS = 10


@dataclass(frozen=True)
class EyeSettings:
    """The eye on the image's right is mirrored."""

    input_size: Annotated[int, Range(16, 128)]
    corner_scale: Fraction  # the ROI's top edge is this fraction of the line between the outer eye corners,
    face_scale: Fraction  # plus this fraction of the face ROI's top edge, which does not vanish in profile
    open_weight: Fraction  # of this network's logit in `eyes_open`; the landmark network's has the rest


@dataclass(frozen=True)
class LandmarkSettings:
    input_size: Annotated[int, Range(16, 512)]
    offset_scale: Fraction  # the unit of an offset, relative to the ROI's size
    context: Context  # the ROI's size, relative to the longer side of the points' upright bounding box
    box_context: Context  # the same for the first ROI, which comes from the detector's box
    box_shift: Fraction  # of the first ROI toward the chin, since the box includes the forehead
    tolerance: Fraction  # iteration stops when the ROI changes by less than this fraction of its size
    max_iterations: Annotated[int, Range(2, 8)]
    min_presence: Fraction = 0.5  # below which the ROI holds no face
    eyes: EyeSettings | None = None
