"""Detects the faces in one file of a batch, and writes its output images."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from dffdm._anonymization.selection import count_uncovered
from dffdm._batch.checkpoint import Checkpoint, Result
from dffdm._batch.tasks import Task
from dffdm._image import decoding, encoding, loading
from dffdm._image.directories import VIDEO_SUFFIXES
from dffdm._image.loading import DecodedImage, ImageLike
from dffdm._utils.arrays import Array
from dffdm._utils.filenames import decode_filename
from dffdm._utils.files import get_file_signature
from dffdm.detector import Detector
from dffdm.errors import DataError, ImageError
from dffdm.faces import Face, Faces
from dffdm.hiding import Hider, hide_boxes


@dataclass(frozen=True)
class Worker:
    """Called for each task, from any thread or machine."""

    detector: Detector
    hider: Hider | None
    align_crops: bool
    checkpoint: Checkpoint

    def __call__(self, task: Task) -> Result:
        file = decode_filename(task.file)
        if task.error:
            return Result(file, [], {}, task.error)
        records: list[dict[str, Any]] = []
        try:
            with ExitStack() as stack:
                writer = _TaskWriter(self, task, stack)
                for frame in stack.enter_context(closing(decoding.read_frames(task.get_source()))):
                    faces = self.detector.detect(frame)
                    writer.add_frame(frame, faces)
                    face_records = [face.to_dict() for face in faces]
                    records.append({"file": file, "width": faces.width, "height": faces.height, "faces": face_records})
            for stale_crop in task.existing_crops:
                if str(stale_crop) not in writer.signatures and self.checkpoint.may_replace(stale_crop):
                    stale_crop.unlink(missing_ok=True)
        except (ImageError, DataError) as error:
            is_video = Path(file).suffix.lower() in VIDEO_SUFFIXES and Path(task.file).is_file()
            return Result(file, [], {}, f"{file}: this is a video; use `dffdm track`" if is_video else str(error))
        except OSError as error:
            return Result(file, [], {}, f"{file}: cannot write its output ({error.strerror or error})")
        if self.hider and self.hider._box_file:
            writer.warnings.update(self.hider._box_file.list_frame_warnings(task.file, len(records)))
        if len(records) > 1:
            records = [record | {"frame": index} for index, record in enumerate(records)]
        return Result(file, records, writer.signatures, None, writer.masks, sorted(writer.warnings))


class _TaskWriter:
    """Writes the outputs of one task. Whole images appear when `stack` closes without an error."""

    def __init__(self, worker: Worker, task: Task, stack: ExitStack) -> None:
        self._worker, self._task, self._stack = worker, task, stack
        self._writers: dict[str, encoding.ImageWriter] = {}
        self._crop_count = 0
        self.signatures: dict[str, str] = {}
        self.masks: list[list[list[float]]] = []
        self.warnings: set[str] = set()

    def add_frame(self, frame: ImageLike, faces: Faces) -> None:
        kinds = self._task.outputs.keys() - (set() if faces else {"crop"})
        if not kinds:
            return
        image, info = loading.load_for_display(frame), getattr(frame, "info", {})
        if "crop" in kinds:
            crop_face = Face.align if self._worker.align_crops else Face.crop
            for face in faces:
                self._crop_count += 1
                with self._open_writer(self._task.get_crop_path(self._crop_count)) as writer:
                    writer.add(Image.fromarray(crop_face(face, image)), {})
        if "draw" in kinds:
            self._write_frame("draw", faces.draw(image), info)
        if hider := self._worker.hider:
            boxes = self._select_masks(hider, image, faces)
            self.masks.append(boxes.tolist())
            self._write_frame("blur", Image.fromarray(hide_boxes(image.pixels.copy(), boxes, hider.style)), info)

    def _select_masks(self, hider: Hider, image: DecodedImage, reported: Faces) -> Array:
        if box_file := hider._box_file:
            file = self._task.file
            listed = box_file.get_boxes(file, len(self.masks), (image.width, image.height))
            if listed is not None:
                if count_uncovered(reported.boxes, listed):
                    self.warnings.add(f"{file}: a detected face has no box in {box_file.path}, and stays visible")
                return listed
            self.warnings.add(f"{file}: it or a frame of it is not in {box_file.path}; the detected faces are masked")
        return hider._detect(image, reported=reported).strong

    def _write_frame(self, kind: str, frame: Image.Image, info: dict[Any, Any]) -> None:
        if kind not in self._writers:
            self._writers[kind] = self._stack.enter_context(self._open_writer(self._task.outputs[kind]))
        try:
            self._writers[kind].add(frame, info)
        except ImageError as error:
            raise ImageError(f"{self._task.file}: {error}") from None

    @contextmanager
    def _open_writer(self, path: Path) -> Iterator[encoding.ImageWriter]:
        with self._worker.checkpoint.create_output(path, [self._task.file]) as temporary, temporary.open("w+b") as file:
            writer = encoding.ImageWriter(file, path.suffix)
            yield writer
            writer.finish()
        self.signatures[str(path)] = get_file_signature(path)
