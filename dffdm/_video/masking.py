"""The video writer that masks faces."""

from collections import deque
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from dffdm._anonymization.box_files import AddBoxes, BoxFile, write_boxes
from dffdm._anonymization.kept_tracks import KeptTracks
from dffdm._anonymization.masks import hide_boxes, is_masked
from dffdm._anonymization.selection import Detections, count_uncovered, exclude_faces, merge_boxes
from dffdm._geometry.boxes import clip_boxes, compute_area
from dffdm._image.video_frames import DisplayTransform
from dffdm._tracking.mask_interpolation import MaskInterpolator
from dffdm._tracking.rotation_gate import RotationGate
from dffdm._tracking.scene import Scene
from dffdm._utils.arrays import Array
from dffdm._utils.interrupts import defer_interrupts
from dffdm._utils.outputs import OutputConflictError, PathLike, check_output, create_output
from dffdm._utils.resume import ResumeState
from dffdm._video.camera import Camera
from dffdm._video.display import DisplayFrame
from dffdm._video.reading import VideoFile
from dffdm._video.writing import VideoWriter
from dffdm.hiding import Hider

MAX_WORKERS = 16  # each holds frames, and decoding could not feed more


class MaskingOptions(NamedTuple):
    """See `hide_faces_in_video`."""

    hider: Hider
    threads: int
    keep_ids: Collection[int] = ()
    boxes: PathLike | None = None
    save_boxes: PathLike | None = None


class _PendingFrame(NamedTuple):
    frame: av.VideoFrame  # in the output's format
    transform: DisplayTransform
    timestamp: float
    detections: Future[Detections]
    # The tracker's boxes, in the coordinates of the displayed source.
    tracked: Array
    kept: Array


class MaskingWriter(VideoWriter):
    """Detects on several frames at once. A frame is written when enough later frames are known to interpolate."""

    def __init__(
        self,
        path: Path,
        source: VideoFile | Camera,
        state: ResumeState | None,
        options: MaskingOptions,
        *,
        overwrite: bool,
    ) -> None:
        if (options.boxes or options.save_boxes) and (source.is_live or not source.path):
            raise ValueError("--boxes and --save-boxes need a video file, not a camera or a pipe")
        if options.save_boxes:
            if Path(options.save_boxes).resolve() == path.resolve():
                raise OutputConflictError(f"{path} is the output video; name another file for the boxes")
            check_output(options.save_boxes, overwrite=overwrite, sources=[source.path or "", options.boxes or ""])
        super().__init__(path, source, state, overwrite=overwrite)
        self._options, self._overwrite_boxes = options, overwrite
        self._worker_count = min(options.threads, MAX_WORKERS)
        self._rotation_gate = RotationGate()
        self._pool = self._resources.enter_context(ThreadPoolExecutor(self._worker_count))
        self._detecting: deque[_PendingFrame] = deque()
        self._interpolating: deque[tuple[av.VideoFrame, Array, float]] = deque()  # with the tracker's boxes to mask
        self._box_output = ExitStack()
        self._add_boxes: AddBoxes | None = None
        self._kept_tracks = KeptTracks(options.keep_ids)
        self._unlisted_frames: list[int] = []
        self._uncovered_frames: list[int] = []
        self.mask_count = self._masked_frame_count = 0

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        with self._box_output:
            super().__exit__(error_type, error, traceback)
            if self.saved_path:
                self._add_warnings()
            if self.saved_path and self._box_file and not error:
                self.warnings.update(self._box_file.list_frame_warnings(self._source_paths[0], self._frame_count))
            if error:
                raise error  # which discards the boxes; a resumed run writes those of every frame

    def add_frame(self, displayed: DisplayFrame, scene: Scene | None = None) -> None:
        """The faces of `scene` are masked too, since a tracker may report some that the search does not return."""
        with defer_interrupts():
            if not self._is_open:
                self._open(displayed)
            frame, transform, pixels = displayed
            timestamp = frame.time or 0.0
            saved, is_due = self.checkpoint.read_detections(), self._rotation_gate.is_due(pixels, timestamp)
            detect = self._options.hider._detect
            future = self._pool.submit(lambda: saved or detect(pixels, is_video=True, is_thorough=is_due))
            converted = self._format.convert_frame(frame, transform)
            tracked, kept = self._split_scene(displayed, scene)
            self._detecting.append(_PendingFrame(converted, transform, timestamp, future, tracked, kept))
            if len(self._detecting) > self._worker_count:
                self._collect_detections()

    def format_summary(self) -> str:
        faces = "face" + "s" * (self.mask_count != 1)
        return f"Masked {self.mask_count} {faces} in {self._masked_frame_count} of {self._frame_count} frames"

    def _open(self, first: DisplayFrame) -> None:
        super()._open(first)
        options, size = self._options, self._format.upright_size
        self._interpolator = MaskInterpolator(*size)
        self._box_file = BoxFile(options.boxes, size) if options.boxes else None
        if options.save_boxes:
            output = create_output(options.save_boxes, overwrite=self._overwrite_boxes, sources=self._source_paths)
            self._add_boxes = self._box_output.enter_context(write_boxes(self._box_output.enter_context(output)))

    def _split_scene(self, displayed: DisplayFrame, scene: Scene | None) -> tuple[Array, Array]:
        """The tracker's boxes to mask, and to keep. A lost target's box is stale, so it exempts no detection."""
        boxes = {face.id: face.box for face in scene.faces} if scene else {}
        self._kept_tracks.update(displayed.pixels, boxes, displayed.frame.time or 0.0)
        keep_ids = self._kept_tracks.ids
        kept = [box for track_id, box in boxes.items() if track_id in keep_ids]
        if scene and scene.target:
            boxes[scene.target.id] = scene.target.box
        tracked = [box for track_id, box in boxes.items() if track_id not in keep_ids]
        return np.reshape(tracked, (-1, 4)), np.reshape(kept, (-1, 4))

    def _flush(self) -> None:
        while self._detecting:
            self._collect_detections()
        while self._interpolating:
            self._write_masked_frame()
        super()._flush()

    def _collect_detections(self) -> None:
        pending = self._detecting.popleft()
        detections = pending.detections.result()
        self.checkpoint.append_detections(detections)
        # Kept faces start no mask track. The track of a neighbor who passes them is still extrapolated.
        strong, weak = (exclude_faces(boxes, pending.kept) for boxes in (detections.strong, detections.weak))
        tracked = exclude_faces(pending.tracked, detections.kept)
        strong, weak, tracked = (
            self._format.convert_boxes(each, pending.transform) for each in (strong, weak, tracked)
        )
        self._interpolating.append((pending.frame, tracked, self._interpolator.add(strong, weak, pending.timestamp)))
        while self._interpolator.is_ready(self._interpolating[0][2]):
            self._write_masked_frame()

    def _write_masked_frame(self) -> None:
        """The YUV planes are masked, so that the rest of the frame is not converted to RGB and back."""
        frame, tracked, time = self._interpolating.popleft()
        size = self._format.upright_size
        boxes = clip_boxes(self._interpolator.estimate_boxes(time), *size)
        boxes = boxes[compute_area(boxes) > 0]
        boxes, _ = merge_boxes(np.concatenate([boxes, tracked[~is_masked(tracked, boxes)]]))
        boxes = self._apply_box_file(boxes, tracked)
        self.mask_count += len(boxes)
        self._masked_frame_count += bool(len(boxes))
        if self._add_boxes:
            self._add_boxes(self._source_paths[0], self._frame_count, size, boxes)
        if len(boxes) and not self._is_resuming:
            for plane in self._format.get_planes(frame):
                scale = np.tile(np.divide(plane.shape[::-1], size), 2)
                hide_boxes(plane, boxes * scale, self._options.hider.style, bit_depth=self._format.bit_depth)
        self._write_frame(frame)

    def _apply_box_file(self, detected: Array, tracked: Array) -> Array:
        if not self._box_file:
            return detected
        listed = self._box_file.get_boxes(self._source_paths[0], self._frame_count, self._format.upright_size)
        if listed is None:
            self._unlisted_frames.append(self._frame_count)
            return detected
        if count_uncovered(tracked, listed):
            self._uncovered_frames.append(self._frame_count)
        return listed

    def _add_warnings(self) -> None:
        box_file = self._options.boxes
        for frames, problem in (
            (self._unlisted_frames, f"{box_file} has no row, so the detected faces are masked"),
            (self._uncovered_frames, f"a tracked face has no box in {box_file}, and stays visible"),
        ):
            if frames:
                self.warnings.add(f"In {len(frames)} of {self._frame_count} frames, from frame {frames[0]}, {problem}")
        for track_id, time in self._kept_tracks.revoked_at.items():
            self.warnings.add(f"Track {track_id} changes abruptly at {time:.2f} s, and is masked from there on")
        for track_id in self._kept_tracks.unseen_ids:
            self.warnings.add(f"No track has the id {track_id}, so it keeps no face visible")
        if not self.mask_count:
            self.warnings.add(f"No face was masked in {self._path}")
