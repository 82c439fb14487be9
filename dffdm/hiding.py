"""Face anonymization. A missed face costs more here than a false positive, and more than time."""

import os
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dffdm._anonymization.masks import Style, check_style
from dffdm._anonymization.masks import hide_boxes as hide_boxes
from dffdm._anonymization.search import FaceSearch
from dffdm._anonymization.selection import Detections, exclude_faces, merge_boxes
from dffdm._image import loading
from dffdm._image.loading import DecodedImage, ImageLike, YuvImage
from dffdm._utils.arrays import Array, ImageArray
from dffdm.detector import DEFAULT_MODEL, ModelLike
from dffdm.faces import Faces

if TYPE_CHECKING:
    from dffdm._anonymization.box_files import BoxFile
    from dffdm.recognizer import FaceVerifier, Recognizer

type _PathLike = str | os.PathLike[str]
type _RecognizerLike = _PathLike | Recognizer  # evaluated lazily


class Hider:
    """Masks the faces in images of any size. It is thread-safe and can be pickled.

    It masks every face that `Detector(model, **detector_arguments)` reports, and those of its own high-recall search.
    `detector_arguments` can only add to the mask.

    Args:
        style: "blur", "mosaic" or "solid".
        keep: a photo, or a list of photos, each of one person who stays visible where they are recognized.
        recognizer: the model for `keep`: a `Recognizer`, or its first argument.
        boxes: a label file. An image file that it lists gets exactly those masks. Any other image is searched, with
            a warning.
        blur_threshold: the minimum score of the search; None is the model's `mask_threshold`.
        blur_min_face: the smallest face of the search, in pixels; None is about 20.
    """

    def __init__(
        self,
        model: ModelLike = DEFAULT_MODEL,
        *,
        style: Style = "blur",
        keep: ImageLike | Sequence[ImageLike] | None = None,
        recognizer: _RecognizerLike = "sface",
        boxes: _PathLike | None = None,
        blur_threshold: float | None = None,
        blur_min_face: float | None = None,
        **detector_arguments: Any,
    ) -> None:
        check_style(style)
        if not isinstance(boxes, str | os.PathLike | None):
            raise TypeError("boxes must be the path of a label file; `dffdm.hiding.hide_boxes` masks an array of boxes")
        self.style = style
        self._search = FaceSearch(model, blur_threshold, blur_min_face, **detector_arguments)
        self._verifiers = _create_verifiers([keep] if loading.is_single_image(keep) else keep, recognizer)
        self._box_file: BoxFile | None = None
        if boxes is not None:
            from dffdm._anonymization import box_files

            self._box_file = box_files.BoxFile(boxes)

    def find(self, image: ImageLike, color: str = "rgb") -> Array:
        """(N, 4): the boxes to give to `hide_boxes`."""
        return self._select_boxes(image, image, color)

    def hide(self, image: ImageLike, color: str = "rgb") -> ImageArray:
        """A copy with the faces masked: RGB bytes, or BGR ones for `color="bgr"`."""
        decoded = loading.load_for_display(image, color)
        output = np.array(decoded.pixels[:, :, ::-1] if color == "bgr" else decoded.pixels, order="C")
        return hide_boxes(output, self._select_boxes(image, decoded), self.style)

    def save_boxes(self, files: Iterable[_PathLike], output: _PathLike, *, overwrite: bool = False) -> None:
        """Write the boxes that `hide` masks in these image files, as a CSV file to correct and to give as `boxes`."""
        from dffdm._anonymization.box_files import write_boxes
        from dffdm._utils.outputs import create_output

        if loading.is_single_image(files):
            raise TypeError("files must be a list of paths")
        files = list(files)  # they are read twice
        with create_output(output, overwrite=overwrite, sources=files) as path, write_boxes(path) as add_boxes:
            for file in files:
                decoded = loading.load_for_display(file)
                add_boxes(file, 0, (decoded.width, decoded.height), self._select_boxes(file, decoded))

    def __repr__(self) -> str:
        return f"<Hider: style={self.style!r}, blur_threshold={self._search.threshold:g}, {len(self._verifiers)} kept>"

    def _select_boxes(self, source: ImageLike, image: ImageLike, color: str = "rgb") -> Array:
        if self._box_file:
            name: _PathLike = "an image that is not given as a path"
            if isinstance(source, str | os.PathLike):
                name, listed = source, self._box_file.get_boxes(source, 0, loading.size(image))
                if listed is not None:
                    return listed
            warnings.warn(f"{self._box_file.path} does not list {name}, so its faces are detected", stacklevel=3)
        return self._detect(image, color).strong

    def _detect(
        self, image: ImageLike, color: str = "rgb", reported: Faces | None = None, **search_options: bool
    ) -> Detections:
        """`reported` faces are masked too, unless they are kept."""
        pixels, width, height = loading.as_image_view(image, color)
        view = pixels if isinstance(pixels, YuvImage) else DecodedImage(pixels, width, height)
        faces, weak_faces = self._search.detect_faces(view, **search_options)
        if reported:
            faces = Faces.concatenate([faces, reported])
        boxes, first_indices = merge_boxes(faces.boxes)
        is_kept = np.zeros(len(boxes), bool)
        for verifier in self._verifiers if faces else ():
            similarities = [verifier.compute_similarity(view, face) or 0 for face in faces[first_indices]]
            best = np.argmax(similarities)  # a second match in one image is probably another person
            is_kept[best] |= similarities[best] >= verifier.recognizer.threshold
        return Detections(boxes[~is_kept], exclude_faces(weak_faces.boxes, boxes), boxes[is_kept])


def hide_faces(image: ImageLike, color: str = "rgb", **settings: Any) -> ImageArray:
    """A copy of one image with its faces masked, as `dffdm detect --blur` writes it. `settings` are `Hider`'s."""
    return Hider(**settings).hide(image, color)


def _create_verifiers(photos: Any, recognizer: _RecognizerLike) -> list[FaceVerifier]:
    if photos is None or not (photos := list(photos)):
        return []
    from dffdm.recognizer import FaceVerifier, Recognizer

    if not isinstance(recognizer, Recognizer):
        recognizer = Recognizer(recognizer)
    return [FaceVerifier(recognizer, [photo]) for photo in photos]
