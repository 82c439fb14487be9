"""The public interface of face detection."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dffdm import modelfile
from dffdm._detection import compile_model
from dffdm._detection.base import PHOTO_MIN_FACE as PHOTO_MIN_FACE
from dffdm._detection.base import CompiledModel, Options
from dffdm._detection.landmarks.estimator import LandmarkEstimator
from dffdm._engine import isa
from dffdm._image import loading
from dffdm._image.loading import ImageLike
from dffdm._native import engine
from dffdm._utils.parallel import map_ordered
from dffdm._utils.settings import parse_settings
from dffdm.errors import ModelError
from dffdm.faces import Faces

type ModelLike = str | os.PathLike[str] | modelfile.Model

DEFAULT_MODEL = "front"
_OPENCL_WORKERS = 8
_COMMON_OPTIONS = [field.name for field in fields(Options)]


class Detector:
    """Detects faces in a stream of camera frames. One detector may serve many threads, be pickled, and survive a fork.

    Args:
        model: a shipped model's name, or the path of a trained one.
        device: "auto", "cpu", "opencl" or "opencl:N".
        threads: CPU threads. `detect_many` gives each its own image.
        threshold: the minimum score, from 0 to 1; None is the model's default.
        min_face: the smallest face to detect, as a fraction of the image's short side; None is the model's default.
        max_faces: keep only this many faces, by descending score.
        fallback: a model or detector to run when this one detects no face. A model gets this one's `threshold`; a
            detector keeps its own.
        details: also estimate each face's points, pose, eyes and mouth; a path names the landmark model.
        photo: use the defaults for photos: a lower `min_face`, and the model's threshold for that.
        suppress_contained: of two boxes of which one lies inside the other, keep only one.
        options: those of this kind of model, such as `rotations=True`.
    """

    def __init__(
        self,
        model: ModelLike | CompiledModel = DEFAULT_MODEL,
        device: str = "auto",
        threads: int = 1,
        threshold: float | None = None,
        min_face: float | None = None,
        max_faces: int | None = None,
        fallback: ModelLike | CompiledModel | Detector | Literal[False] | None = None,
        details: bool | ModelLike | LandmarkEstimator = False,
        photo: bool = False,
        suppress_contained: bool = True,
        **options: Any,
    ) -> None:
        inherited: dict[str, Any] = {"threshold": threshold, "min_face": min_face, "photo": photo}
        inherited["suppress_contained"] = suppress_contained
        options |= inherited | {"max_faces": max_faces}
        compiled = _compile_detector(model, device, threads)
        self.model = compiled.model
        self.options: Any = _parse_options(compiled.options_type, options)
        self.pipeline = compiled.create_pipeline(self.options)
        self.landmark_estimator = _compile_estimator(details, device) if details else None

        self.fallback: Detector | None = None
        if isinstance(fallback, Detector):
            self.fallback = fallback if suppress_contained else fallback.with_options(suppress_contained=False)
        elif fallback:
            fallback = _compile_detector(fallback, device, threads)
            self.fallback = Detector(fallback, device, threads, **inherited)
        compiled_models = {"model": compiled, "fallback": fallback, "details": self.landmark_estimator}
        self._arguments: dict[str, Any] = options | compiled_models | {"device": device, "threads": threads}

    def with_options(self, **options: Any) -> Detector:
        """A detector with these arguments of `Detector` changed.

        It shares the compiled networks and the thread pool, unless `model`, `device` or `threads` changes.
        """
        return Detector(**self._arguments | options)

    @property
    def device(self) -> str:
        """The device in use, which is never "auto"."""
        return self.pipeline.backend.device if self.pipeline.backend else "cpu"

    @property
    def threshold(self) -> float:
        return self.pipeline.threshold

    @property
    def min_face(self) -> float:
        return self.pipeline.min_face

    @property
    def max_faces(self) -> int | None:
        return self.options.max_faces

    def detect(
        self, image: ImageLike, color: str = "rgb", *, fallback: bool = True, details: bool | None = None
    ) -> Faces:
        """The faces in a path, bytes, file, PIL image, array or PyAV frame.

        Give `color="bgr"` for OpenCV's arrays, and "nv12", "nv21", "i420", "yuyv" or "uyvy" for a camera's buffer.
        `fallback=False` skips the fallback, and `details` overrides the constructor's, for this image.
        """
        if details and not self.landmark_estimator:
            return self._with_details.detect(image, color, fallback=fallback)
        pixels, width, height = loading.as_image_view(image, color, self._compute_decode_scale)
        estimator = self.landmark_estimator if details or details is None else None
        faces = self.pipeline.detect_with_details(pixels, estimator) if estimator else self.pipeline.detect(pixels)
        if self.fallback and fallback and not faces:
            faces = self.fallback.detect(pixels, details=False if estimator else details)[: self.max_faces]
            faces = estimator.estimate(pixels, faces) if estimator else faces
        if (faces.width, faces.height) != (width, height):
            scale = np.array((width / faces.width, height / faces.height), np.float32)
            faces = faces.transform(scale.__mul__, width, height)
        return faces[: self.max_faces] if self.max_faces else faces

    def detect_many(self, images: Iterable[ImageLike], color: str = "rgb") -> Iterator[Faces]:
        """One result for each image, lazily and in order."""
        if loading.is_single_image(images):
            raise TypeError("detect_many takes several images; use detect for one")
        # On an OpenCL device, the images that are prepared while it is busy form one batch.
        workers = max(self._arguments["threads"], 1 if self.device == "cpu" else _OPENCL_WORKERS)
        if workers > 1:
            # Images are read ahead, and a camera loop may refill one array or close each file as it goes.
            images = map(loading.copy_image, images)
        return map_ordered(partial(self._detect_serially, color=color), images, workers)

    def _detect_serially(self, image: ImageLike, color: str) -> Faces:
        """One image for each thread is faster than the whole pool on each image."""
        engine.set_serial(True)
        try:
            return self.detect(image, color)
        finally:
            engine.set_serial(False)

    @cached_property
    def _with_details(self) -> Detector:
        return self.with_options(details=True)

    def _compute_decode_scale(self, width: int, height: int) -> float:
        scale = self.pipeline.compute_decode_scale(width, height)
        if self.fallback:
            scale = max(scale, self.fallback._compute_decode_scale(width, height))
        if self.landmark_estimator:
            scale = max(scale, self.landmark_estimator.settings.input_size / (self.min_face * min(width, height)))
        return scale

    def __repr__(self) -> str:
        options = f"threshold={self.threshold:g}, min_face={self.min_face:g}, details={bool(self.landmark_estimator)}"
        return f"<Detector: {self.model.kind} on {self.device}, {options}>"

    def __getstate__(self) -> dict[str, Any]:
        return self._arguments

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        Detector.__init__(self, **arguments)


def detect(image: ImageLike, model: ModelLike = DEFAULT_MODEL, *, color: str = "rgb", **settings: Any) -> Faces:
    """The faces in one photo, small ones included. `settings` are those of `Detector`."""
    target = settings.get("device", "auto"), settings.get("threads", 1)
    if isinstance(settings.get("fallback"), str | os.PathLike):
        settings["fallback"] = _compile_cached(compile_model, settings["fallback"], *target)
    settings.setdefault("photo", True)
    return Detector(_compile_cached(compile_model, model, *target), **settings).detect(image, color)


def _parse_options(options_type: type[Options], options: dict[str, Any]) -> Options:
    values = {
        name: value.item() if isinstance(value, np.generic | np.ndarray) else value for name, value in options.items()
    }
    if specific := {name: value for name, value in values.items() if name not in _COMMON_OPTIONS}:
        known = [field.name for field in fields(options_type) if field.name not in _COMMON_OPTIONS]
        if unknown := [name for name in specific if name not in known]:
            raise TypeError(f"this model has no option {unknown[0]!r}; it has {', '.join(known)}")
        parse_settings(options_type, specific, "", ValueError)
    return options_type(**values)


def _compile_detector(model: ModelLike | CompiledModel, device: str, threads: int) -> CompiledModel:
    if not isinstance(model, CompiledModel):
        return _compile(compile_model, model, device, threads)
    return model if (model.device, model.threads) == (device, threads) else compile_model(model.model, device, threads)


def _compile_estimator(details: object, device: str) -> LandmarkEstimator:
    if isinstance(details, LandmarkEstimator):
        return details if details.device == device else LandmarkEstimator(details.model, device)
    model = details if isinstance(details, str | os.PathLike | modelfile.Model) else modelfile.SHIPPED_DETAILS
    return _compile_cached(LandmarkEstimator, model, device)


def _compile[T](compiler: Callable[..., T], source: ModelLike, *arguments: Any) -> T:
    """Call `compiler(model, *arguments)`, and name the model's file in its errors."""
    if isinstance(source, modelfile.Model):
        return compiler(source, *arguments)
    model = modelfile.load(source)
    try:
        return compiler(model, *arguments)
    except ModelError as error:
        raise ModelError(f"{source}: {error}") from None


def _compile_cached(compiler: Callable[..., Any], source: ModelLike, *arguments: Any) -> Any:
    if isinstance(source, modelfile.Model):
        return compiler(source, *arguments)
    path = modelfile.locate_model(source)
    status = path.stat()  # in the key, so that a model that is retrained under the same name is reloaded
    return _compile_once((status.st_ino, status.st_mtime_ns, isa.get_isa_index()), compiler, path, *arguments)


@lru_cache(8)
def _compile_once(_version: object, compiler: Callable[..., Any], path: Path, *arguments: Any) -> Any:
    return _compile(compiler, path, *arguments)
