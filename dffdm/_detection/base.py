"""What each kind of detector implements: an expensive `CompiledModel`, and a cheap `Pipeline` for each `Options`."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from dffdm._detection.landmarks.estimator import LandmarkEstimator
from dffdm._engine.backend import Backend
from dffdm._engine.devices import create_thread_pool
from dffdm._image.yuv import ImageView
from dffdm._utils.arrays import FloatArray
from dffdm.faces import Faces
from dffdm.modelfile import Model

PHOTO_MIN_FACE = 0.03


@dataclass(frozen=True)
class Options:
    """The arguments of `Detector` that need no compilation. None is the model's default. Each kind adds its own."""

    threshold: float | None = None
    min_face: float | None = None
    max_faces: int | None = None
    photo: bool = False
    suppress_contained: bool = True

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise ValueError(f"threshold must be from 0 to 1, not {self.threshold}")
        if self.min_face is not None and not 0 < self.min_face <= 1:
            raise ValueError(f"min_face is a fraction of the short side, above 0 and at most 1, not {self.min_face}")
        if self.max_faces is not None and operator.index(self.max_faces) < 1:
            raise ValueError(f"max_faces must be at least 1, not {self.max_faces}")


class CompiledModel(ABC):
    """A model's networks on a device, with one thread pool for all of them. Immutable and thread-safe."""

    options_type: ClassVar[type[Options]]
    backend: Backend | None = None  # of the first network
    has_landmarks = False

    def __init__(self, model: Model, device: str, threads: int) -> None:
        if operator.index(threads) < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        self.model, self.device, self.threads = model, device, threads
        self.thread_pool = create_thread_pool(threads)
        self._compile()

    @abstractmethod
    def _compile(self) -> None:
        """Raises ModelError unless the model's settings and tensors are safe for native code."""

    @abstractmethod
    def create_pipeline(self, options: Any) -> Pipeline[Any, Any]: ...

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.device, self.threads)


class Pipeline[C: CompiledModel, O: Options](ABC):
    def __init__(self, compiled: C, options: O, default_threshold: float, default_min_face: float) -> None:
        self.compiled, self.options = compiled, options
        self.backend, self.has_landmarks = compiled.backend, compiled.has_landmarks
        self.threshold = default_threshold if options.threshold is None else options.threshold
        self.min_face = options.min_face or (PHOTO_MIN_FACE if options.photo else default_min_face)

    @abstractmethod
    def detect(self, pixels: ImageView) -> Faces:
        """The faces that reach the threshold, best first, in the coordinates of `pixels`."""

    def detect_with_details(self, pixels: ImageView, estimator: LandmarkEstimator) -> Faces:
        return estimator.estimate(pixels, self.detect(pixels))

    @abstractmethod
    def compute_decode_scale(self, width: int, height: int) -> float:
        """The largest scale at which an image of this size is sampled, so that a JPEG can be decoded smaller."""

    def compute_input_size(self, width: int, height: int) -> tuple[int, int]:
        """The largest width and height to which the whole image is resized."""
        scale = self.compute_decode_scale(width, height)
        return max(round(width * scale), 1), max(round(height * scale), 1)

    def get_timed_stages(self, pixels: ImageView) -> dict[str, Callable[[], object]]:
        """The steps after the network that can be timed separately, by name."""
        return {}


class SlidingWindowPipeline[C: CompiledModel, O: Options](Pipeline[C, O]):
    """Its candidates are scored boxes: (N, 5) of x1, y1, x2, y2 and an SVM's score."""

    @abstractmethod
    def extract_features(self, pixels: ImageView) -> Any: ...

    @abstractmethod
    def find_candidates(self, features: Any) -> FloatArray: ...

    @abstractmethod
    def select_faces(self, candidates: FloatArray) -> FloatArray: ...

    def get_timed_stages(self, pixels: ImageView) -> dict[str, Callable[[], object]]:
        score = partial(self.find_candidates, self.extract_features(pixels))
        return {"svm": score, "nms": partial(self.select_faces, score())}
