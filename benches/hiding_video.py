"""Prints the visible faces, the false masks and the CPU time of `hide_faces_in_video` on the sample clips.

The reference faces are those on which YuNet and SCRFD agree, at full size and their own thresholds. A face is visible
if its fine detail is still in the output, or if under nine tenths of its box is masked. A mask is false if neither
baseline detects a face in it at a score of 0.3. A head is the mask that such a face's box would get.
"""

import pickle
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import av
import click
import numpy as np
from baselines import make_detector
from baselines.detectors import DETECTORS
from hiding import compute_mask, find_masked_faces
from scipy import ndimage

import dffdm
from dffdm._anonymization.box_files import BoxFile
from dffdm._geometry import boxes
from dffdm._utils.arrays import Array
from dffdm._video.writing import H264

BASELINES = ("yunet_n", "scrfd_500m")
HEAD_THRESHOLD = 0.3
MATCH_IOU, FALSE_MASK_IOU = 0.4, 0.1
MAX_RETAINED_DETAIL = 0.5
AREA_SCALE = 0.5  # areas are measured at this resolution


def decode_upright(path: Path) -> Iterator[Array]:
    with av.open(path) as file:
        for frame in file.decode(video=0):
            yield np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90))


def label_frames(source: Path, cache_directory: Path) -> list[tuple[Array, Array]]:
    """Each frame's reference faces, and its possible heads."""
    file = cache_directory / f"{source.name}.pickle"
    if not file.exists():
        detectors = [make_detector(name, threshold=HEAD_THRESHOLD) for name in BASELINES]
        thresholds = [DETECTORS[name].threshold for name in BASELINES]
        labels = []
        for frame in decode_upright(source):
            rows = [detect(frame) for detect in detectors]
            first, second = (boxes.from_xywh(r[r[:, 4] >= t]) for r, t in zip(rows, thresholds, strict=True))
            faces = first[(boxes.compute_iou(first[:, None], second) > MATCH_IOU).any(1)]
            labels.append((faces, boxes.from_xywh(np.concatenate(rows))))
        file.write_bytes(pickle.dumps(labels))
    return pickle.loads(file.read_bytes())


def extract_detail(frame: Array, box: Array) -> Array:
    """The band from a fortieth to a twelfth of the face's width: eyes, nostrils and lips."""
    x1, y1, x2, y2 = box.clip(0).round().astype(int)
    step = max((x2 - x1) // 80, 1)
    gray = frame[y1:y2:step, x1:x2:step].mean(2)
    fine, coarse = (ndimage.gaussian_filter(gray, gray.shape[1] * fraction) for fraction in (1 / 40, 1 / 12))
    return (fine - coarse).ravel()


def retains_detail(before: Array, after: Array, box: Array) -> bool:
    old, new = extract_detail(before, box), extract_detail(after, box)
    return bool(old @ new > MAX_RETAINED_DETAIL * (old @ old))


def transcode(source: Path, output: Path) -> None:
    """Decoding and encoding alone, with the same encoder."""
    with av.open(source) as input_file, av.open(output, "w") as output_file:
        input_stream = input_file.streams.video[0]
        output_stream = output_file.add_stream(H264[0], input_stream.average_rate, H264[1])
        decoder, encoder = input_stream.codec_context, output_stream.codec_context
        encoder.width, encoder.height, encoder.time_base = decoder.width, decoder.height, input_stream.time_base
        encoder.pix_fmt, encoder.max_b_frames = "yuv420p", 0
        decoder.thread_type = encoder.thread_type = "AUTO"
        for frame in input_file.decode(input_stream):
            frame.pict_type = av.video.frame.PictureType.NONE
            output_file.mux(output_stream.encode(frame))
        output_file.mux(output_stream.encode(None))


def measure_cpu_time(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def report_clip(source: Path, model: str, output_directory: Path) -> None:
    output, box_path = output_directory / f"{source.stem}.mp4", output_directory / f"{source.stem}.csv"
    baseline_seconds = measure_cpu_time(partial(transcode, source, output))
    options = {"model": model, "device": "cpu", "save_boxes": box_path, "overwrite": True}
    seconds = measure_cpu_time(partial(dffdm.hide_faces_in_video, source, output, **options))

    labels, box_file = label_frames(source, output_directory), BoxFile(box_path)
    detailed_count = uncovered_count = mask_count = 0
    areas = []
    frames = zip(labels, decode_upright(source), decode_upright(output), strict=True)
    for index, ((faces, heads), before, after) in enumerate(frames):
        size = before.shape[1::-1]
        masks = box_file.get_boxes(source, index, size)
        is_true = (boxes.compute_iou(masks[:, None], heads) > FALSE_MASK_IOU).any(1)
        small_size = [round(side * AREA_SCALE) for side in size]
        masked, true, head = (compute_mask(each * AREA_SCALE, *small_size) for each in (masks, masks[is_true], heads))
        areas.append([masked.mean(), (masked & ~true).mean(), (masked & ~head).mean()])
        mask_count += len(masks)
        detailed_count += sum(retains_detail(before, after, box) for box in faces)
        uncovered_count += find_masked_faces(masked, faces * AREA_SCALE).count(False)
    masked_area, false_area, off_head_area = np.mean(areas, 0)
    print(
        f"{source.name}: of {sum(len(faces) for faces, _ in labels)} faces, {detailed_count} retain detail and"
        f" {uncovered_count} are not covered; {mask_count / len(labels):.1f} masks a frame on {masked_area:.1%} of it,"
        f" of which {false_area / (masked_area or 1):.0%} is false masks and {off_head_area / (masked_area or 1):.0%}"
        f" is on no head; {seconds:.1f} s, {seconds / baseline_seconds:.1f} times transcoding"
    )


@click.command(help=__doc__)
@click.argument("shared", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", default="front", help="A shipped model's name, or a path.")
@click.option("--cache", type=click.Path(exists=True, path_type=Path), help="Keeps the labels and the outputs.")
def main(shared: Path, model: str, cache: Path | None) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        directory = cache or Path(temporary)
        for source in sorted((shared / "data/videos").iterdir()):
            report_clip(source, model, directory)


if __name__ == "__main__":
    main()
