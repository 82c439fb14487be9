"""Face embeddings, and verification of a person by them."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from dffdm._image import alignment
from dffdm._image.loading import ImageLike
from dffdm._utils import extras
from dffdm._utils.arrays import FloatArray, ImageArray
from dffdm._utils.cache_directory import get_cache_directory
from dffdm.detector import Detector
from dffdm.errors import ImageError, ModelError, require
from dffdm.faces import Face
from dffdm.network import Network

DEFAULT_THRESHOLD = 0.5
MIN_QUALITY = 0.5

type Verdict = Literal["match", "mismatch", "undecidable"]


class _HubModel(NamedTuple):
    """A model on the Hugging Face Hub that takes RGB from 0 to 255."""

    repository: str
    filename: str
    sha256: str
    threshold: float


_HUB_MODELS = {
    "sface": _HubModel(
        repository="opencv/face_recognition_sface",
        filename="face_recognition_sface_2021dec.onnx",
        sha256="0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        threshold=0.363,
    )
}


class Recognizer:
    """Aligns faces and computes their embeddings. It is thread-safe and picklable.

    Args:
        model: "sface", which is downloaded once; or an ONNX file that takes (batch, 3, height, width), and whose first
            output is the embedding.
        mean: subtracted from pixel values of 0 to 255: one number, or three in the model's channel order.
        std: the divisor after that. The defaults are 127.5 and 128, or 0 and 1 if the model normalizes its input.
        color: the model's channel order, "rgb" or "bgr".
        threshold: the minimum cosine similarity of two faces of one person; 0.363 for "sface", and otherwise 0.5.
        mirror: add the embedding of the flipped face, in twice the time.
        size: the input size, if the file leaves it dynamic; 112 by default.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        color: str = "rgb",
        *,
        threshold: float | None = None,
        mirror: bool = False,
        size: alignment.Size | None = None,
        device: str = "cpu",
        threads: int = 1,
    ) -> None:
        from dffdm._engine.onnx.preprocessing import has_input_normalization

        if color not in ("rgb", "bgr"):
            raise ValueError(f'color is the channel order of the model, "rgb" or "bgr", not {color!r}')
        if threshold is not None and not 0 < threshold <= 1:
            raise ValueError(f"threshold is a cosine similarity above 0 and up to 1, not {threshold}")
        if hub_model := _HUB_MODELS.get(model) if isinstance(model, str) else None:
            model = _fetch_model(hub_model)
        self.threshold = threshold or (hub_model.threshold if hub_model else DEFAULT_THRESHOLD)
        self.network, self.color, self.mirror = Network.from_onnx(model, device, threads), color, mirror
        graph = self.network.graph
        fixed_size = graph.input_size and graph.input_size[::-1]
        self.size = alignment.parse_size((fixed_size or alignment.ALIGNED_SIZE) if size is None else size)
        if fixed_size and self.size != fixed_size:
            raise ValueError(f"{model} takes a width and height of {fixed_size}, not {self.size}")
        default_mean, default_std = (0, 1) if hub_model or has_input_normalization(model) else (127.5, 128)
        self._mean = _parse_per_channel("mean", mean, default_mean)
        self._std = _parse_per_channel("std", std, default_std)
        if not self._std.min() > 0:
            raise ValueError(f"std must be above 0, not {std}")
        try:
            require(graph.input_channels == 3, "it must take three channels, before height and width")
            shape = self.network(np.zeros((1, 3, *self.size[::-1]), np.float32))[0].shape
            require(np.prod(shape) == max(shape) > 1, f"its first output must be one vector, but has the shape {shape}")
        except ModelError as error:
            raise ModelError(f"{model}: {error}") from None
        self.dimensions: int = max(shape)

    def __call__(self, image: ImageLike, faces: Iterable[Face] | Face, color: str = "rgb") -> FloatArray:
        """(N, D) unit vectors, or (D,) for one `Face`. `color` is the pixel format of `image`."""
        if faces is None or isinstance(faces, Face):
            return self(image, [faces], color)[0]
        if not (faces := list(faces)):
            return np.zeros((0, self.dimensions), np.float32)
        _check_face(faces[0])
        pixels = faces[0]._faces._load_image(image, color)  # decodes a file once
        return np.array([self._embed(face.align(pixels, self.size)) for face in faces])

    def __repr__(self) -> str:
        return f"<Recognizer: size={self.size}, dimensions={self.dimensions}, threshold={self.threshold:g}>"

    def _embed(self, aligned: ImageArray) -> FloatArray:
        planes = aligned.transpose(2, 0, 1)[:: 1 if self.color == "rgb" else -1].astype(np.float32, order="C")
        inputs = (planes - self._mean) / self._std
        batch = np.stack([inputs, inputs[..., ::-1]]) if self.mirror else inputs[None]
        vector = self.network(batch)[0].reshape(-1, self.dimensions).sum(0)
        return vector / (np.linalg.norm(vector) or 1)


class FaceVerifier:
    """Enrolls one person, and verifies other faces against them. It is thread-safe and picklable.

    Args:
        photos: each must show that person alone, with a `quality` of at least 0.5.
    """

    def __init__(self, recognizer: Recognizer, photos: Sequence[ImageLike]) -> None:
        if not isinstance(photos, list | tuple) or not photos:
            raise ValueError("photos must be a list of at least one image")
        self.recognizer, self._detector = recognizer, Detector(details=True, device="cpu", threads=1)
        self.embeddings = np.array([self._enroll_photo(photo, index) for index, photo in enumerate(photos)])

    def verify_face(self, image: ImageLike, face: Face, color: str = "rgb") -> Verdict:
        """Whether `face` is the enrolled person's, at the recognizer's threshold; "undecidable" for low quality."""
        similarity = self.compute_similarity(image, face, color)
        if similarity is None:
            return "undecidable"
        return "match" if similarity >= self.recognizer.threshold else "mismatch"

    def compute_similarity(self, image: ImageLike, face: Face, color: str = "rgb") -> float | None:
        """The highest cosine similarity to an enrolled photo; None for low quality."""
        embedding = self.embed_face(image, face, color)
        return None if embedding is None else float((self.embeddings @ embedding).max())

    def embed_face(self, image: ImageLike, face: Face, color: str = "rgb") -> FloatArray | None:
        """None for low quality. `face` need not have details."""
        _check_face(face)
        faces = face._faces[face._index : face._index + 1]
        pixels = faces._load_image(image, color)
        if faces.quality is None:
            height, width = pixels.shape[:2]
            scale = np.array([width / faces.width, height / faces.height], np.float32)
            assert self._detector.landmark_estimator is not None
            scaled = faces.transform(lambda points: points * scale, width, height)
            faces = self._detector.landmark_estimator.estimate(pixels, scaled)
        return self.recognizer(pixels, faces[0]) if faces.quality[0] >= MIN_QUALITY else None

    def _enroll_photo(self, photo: ImageLike, index: int) -> FloatArray:
        name = photo if isinstance(photo, str | os.PathLike) else f"photos[{index}]"
        faces = self._detector.detect(photo)
        require(len(faces) == 1, f"{name} must show exactly one face to enroll, but has {len(faces)}", ImageError)
        if (quality := faces[0].quality) < MIN_QUALITY:
            raise ImageError(
                f"{name}: the face's quality is {quality:.2f}, and enrollment needs {MIN_QUALITY}; "
                "use a sharp, frontal photo in which the face is large and not occluded"
            )
        return self.recognizer(photo, faces[0])


def _check_face(face: object) -> None:
    if face is None:
        raise ValueError("there is no face to embed; `largest` is None when none was found")
    if not isinstance(face, Face):
        raise TypeError(f"expected a Face, such as `faces[0]` or `faces.largest`, not {type(face).__name__}")


def _fetch_model(model: _HubModel) -> Path:
    """The model's verified file in the cache directory. The network is used only if it is missing."""
    path = get_cache_directory("models") / model.filename
    url = f"https://huggingface.co/{model.repository}/resolve/main/{model.filename}"
    advice = f"download {url} and save it as {path}"
    if not path.exists():
        hub = extras.import_optional("huggingface_hub", "recognition")
        try:
            hub.hf_hub_download(model.repository, model.filename, local_dir=path.parent, token=False)
        except Exception as error:  # the client also raises the errors of its HTTP and Xet libraries
            reason = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
            raise ModelError(f"the recognition model cannot be downloaded ({reason}); {advice}") from error
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    require(digest == model.sha256, f"{path} has SHA-256 {digest}, not {model.sha256}; delete it, or {advice}")
    return path


def _parse_per_channel(name: str, value: float | Sequence[float] | None, default: float) -> FloatArray:
    numbers = np.array(default if value is None else value, np.float32).reshape(-1, 1, 1)
    if len(numbers) not in (1, 3) or not np.isfinite(numbers).all():
        raise ValueError(f"{name} is one number, or one for each of three channels, not {value}")
    return numbers
