"""The video writer that draws the tracked faces."""

import av
import numpy as np
from PIL import Image

from dffdm._image import drawing
from dffdm._image.video_frames import DisplayTransform, frame_to_rgb
from dffdm._tracking.scene import Scene
from dffdm._utils.arrays import Array
from dffdm._utils.interrupts import defer_interrupts
from dffdm._video.display import DisplayFrame
from dffdm._video.writing import VideoWriter

TARGET_COLOR: drawing.Color = (255, 110, 64)


class AnnotatingWriter(VideoWriter):
    def add_frame(self, displayed: DisplayFrame, scene: Scene) -> None:
        with defer_interrupts():
            if not self._is_open:
                self._open(displayed)
            self._write_frame(displayed.frame if self._is_resuming else self._draw_scene(displayed, scene))

    def _draw_scene(self, displayed: DisplayFrame, scene: Scene) -> av.VideoFrame:
        frame, transform, _ = displayed
        pixels = frame_to_rgb(frame, transform)
        image = Image.fromarray(pixels)
        ids = scene.faces.ids.tolist()
        colors = [TARGET_COLOR if scene.target and scene.target.id == face_id else drawing.GREEN for face_id in ids]
        drawing.draw_faces(image, scene.faces, [f"#{face_id}" for face_id in ids], colors)
        annotated = self._convert_rgb(np.asarray(image))
        if self._format.bit_depth > 8:  # drawing is in 8 bits, so restore every sample that it did not change
            versions = annotated, self._convert_rgb(pixels), self._format.convert_frame(frame, transform)
            for plane, unannotated, original in zip(*map(self._format.get_planes, versions), strict=True):
                np.copyto(plane, original, where=plane == unannotated)
        annotated.pts, annotated.duration = frame.pts, frame.duration
        return annotated

    def _convert_rgb(self, pixels: Array) -> av.VideoFrame:
        frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels))
        return self._format.convert_frame(frame, DisplayTransform(frame.width, frame.height))
