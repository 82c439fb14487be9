"""The public function that masks the faces in a video."""

import os
import warnings
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Any

from dffdm._utils import extras
from dffdm._utils.parallel import get_cpu_count
from dffdm.detector import DEFAULT_MODEL
from dffdm.errors import ImageError
from dffdm.hiding import Hider


def hide_faces_in_video(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    threads: int | None = None,
    keep_ids: Collection[int] = (),
    boxes: str | os.PathLike[str] | None = None,
    save_boxes: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> int:
    """Write a video file with its faces masked, as `dffdm track --blur` does. It needs the `video` extra.

    Returns the number of masks, summed over the frames.

    After Ctrl-C, the same call resumes. After the `ImageError` for a truncated or corrupt source, `output` holds the
    frames that were decoded.

    Args:
        output: its name ends in .mp4, .mov, .mkv or .webm.
        overwrite: whether existing outputs may be replaced. They stay until the new ones are complete.
        threads: the number of frames that are processed at once; None is one for each core.
        keep_ids: the tracks that stay visible, as `dffdm track` numbers them with the same detector settings.
        boxes: a CSV file with a `frame` column. A frame that it lists gets exactly those masks.
        save_boxes: where to write the masked boxes, in that format.
        settings: the other arguments of `Hider`.
    """
    extras.import_optional("av", "video")
    from dffdm._anonymization.inputs import list_input_files
    from dffdm._video.display import iterate_display_frames
    from dffdm._video.masking import MaskingOptions, MaskingWriter
    from dffdm._video.pipeline import open_resume_state, track_frames
    from dffdm._video.reading import VideoFile
    from dffdm.tracker import Tracker

    hider, output = Hider(**settings), Path(output)
    options = MaskingOptions(hider, threads or get_cpu_count(), sorted(keep_ids), boxes, save_boxes)
    with closing(VideoFile(Path(source))) as video:
        key = settings | {"source": video.path, "output": output, "options": options[2:]}
        models = [model for model in (settings.get("model", DEFAULT_MODEL), settings.get("fallback")) if model]
        state = open_resume_state(video, key, list_input_files(settings | {"boxes": boxes}, models))
        with MaskingWriter(output, video, state, options, overwrite=overwrite) as writer:
            if options.keep_ids:
                detector = hider._search.reporting_detector.with_options(details=settings.get("details", False))
                for _record in track_frames(video, Tracker(detector), writer, None):
                    pass
            else:
                for displayed in iterate_display_frames(video, video.stream):
                    writer.add_frame(displayed)
    for message in sorted(writer.warnings):
        warnings.warn(message, stacklevel=2)
    if video.error:
        raise ImageError(video.error)
    return writer.mask_count
