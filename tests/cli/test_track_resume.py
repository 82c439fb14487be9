"""An interrupted `dffdm track -o` resumes when it is run again."""

import itertools
import os
from pathlib import Path

import av
import numpy as np
import pytest
from click.testing import CliRunner
from clips import read_frames, to_gray, write_clip
from systems import move_cache

import dffdm
from dffdm._anonymization.selection import Detections
from dffdm._cli import main
from dffdm._video import masking

TIMESTAMPS = [100 * index + 7 * (index % 3) for index in range(36)]  # milliseconds; about ten frames wait to be masked
DETECTED_FRAMES = {*range(8), 14, *range(21, 30)}  # with a gap on each side of the stop after frame 19
CLIP = Path("in.mov")


def write_indexed_clip(path, audio):
    """Each frame shows its index as a gray level."""
    images = [np.full((48, 64, 3), 20 + 6 * index, np.uint8) for index in range(len(TIMESTAMPS))]
    for image in images:
        image[16:32, 16:48:4] = 255
    return write_clip(path, images, TIMESTAMPS, rotation=(90, False), audio=audio, qp="0")


@pytest.fixture(autouse=True)
def detected_indices(tmp_path, monkeypatch):
    """The indices of the frames that were passed to `Hider._detect`."""
    monkeypatch.chdir(tmp_path)
    move_cache(monkeypatch, tmp_path / "cache")
    write_indexed_clip(CLIP, "aac")
    indices = []

    def detect(self, pixels, **options):
        indices.append(index := round((int(np.asarray(pixels)[0, 0, 0]) - 20) / 6))
        boxes = np.array([[10, 10 + index / 3, 36, 40]] * (index in DETECTED_FRAMES), np.float32).reshape(-1, 4)
        return Detections(boxes, boxes[:0], boxes[:0])

    monkeypatch.setattr(dffdm.Hider, "_detect", detect)
    return indices


def track(output, *options, stop_at=None):
    update, calls = dffdm.Tracker.update, itertools.count()

    def update_or_interrupt(*arguments):
        if next(calls) == stop_at:
            raise KeyboardInterrupt
        return update(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dffdm.Tracker, "update", update_or_interrupt)
        arguments = ["track", str(CLIP), "--device=cpu", "--threads=1", "-o", output, *options]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == (stop_at is not None), result.stderr
    return result


def read_packets(path, kind):
    with av.open(path) as file:
        return [(packet.pts, packet.duration, bytes(packet)) for packet in file.demux({kind: 0}) if packet.size]


@pytest.mark.parametrize("blur", [[], ["--blur"]])
@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
def test_resumed_output_matches_uninterrupted_run(detected_indices, suffix, blur):
    output, uninterrupted = f"out{suffix}", f"uninterrupted{suffix}"
    if suffix == ".webm":  # which cannot hold AAC
        write_indexed_clip(Path("in.mkv"), "libopus").replace(CLIP)
    lines = track(uninterrupted, *blur).stdout
    detected_indices.clear()
    assert "The same command resumes" in track(output, *blur, stop_at=20).stderr
    partial_frames = read_frames(output)
    track(output, *blur, stop_at=28)
    last = track(output, *blur)
    assert last.stdout == lines and "Resuming" in last.stderr
    assert detected_indices == ([*range(len(TIMESTAMPS))] if blur else [])
    assert read_packets(output, "audio") == read_packets(uninterrupted, "audio")
    assert [packet[:2] for packet in read_packets(output, "video")] == [
        packet[:2] for packet in read_packets(uninterrupted, "video")
    ]
    frames = read_frames(output)
    for frame, expected in zip(frames, read_frames(uninterrupted), strict=True):
        assert (frame.time, frame.rotation, frame.is_corrupt) == (expected.time, 90, False)
        assert np.abs(to_gray(frame) - to_gray(expected)).mean() < 3
    copied_count = 8 if blur else 20
    np.testing.assert_array_equal(
        [*map(to_gray, frames[:copied_count])], [*map(to_gray, partial_frames[:copied_count])]
    )
    assert frames[copied_count].key_frame  # where the second encoder began
    assert not [*Path("cache").rglob("*.jsonl"), *Path().glob(".*")]


@pytest.mark.parametrize("stop_at", [3, 12, 20, 35])
def test_resumed_run_masks_same_boxes(monkeypatch, stop_at):
    write, hide, masked, boxes = masking.MaskingWriter._write_frame, masking.hide_boxes, {}, []

    def record_boxes(self, frame):
        if not self._is_resuming:
            masked[frame.pts] = boxes.copy()
        boxes.clear()
        write(self, frame)

    monkeypatch.setattr(
        masking,
        "hide_boxes",
        lambda *arguments, **options: boxes.append(arguments[1].tolist()) or hide(*arguments, **options),
    )
    monkeypatch.setattr(masking.MaskingWriter, "_write_frame", record_boxes)
    track("uninterrupted.mp4", "--blur")
    expected = masked.copy()
    masked.clear()
    track("out.mp4", "--blur", stop_at=stop_at)
    track("out.mp4", "--blur", "--threads=2")
    assert masked == expected and sum(map(bool, expected.values())) > len(DETECTED_FRAMES)


@pytest.mark.parametrize(
    "change",
    [
        "source",
        "output",
        "no output",
        "--threshold=0.3",
        "--min-face=0.1",
        "--blur-threshold=0.5",
        "--keep-id=1",
        "boxes",
    ],
)
def test_changed_run_needs_overwrite_and_restarts(detected_indices, change):
    track("out.mp4", *([] if change == "boxes" else ["--blur"]), stop_at=20)
    if change == "no output":
        Path("out.mp4").unlink()
    elif change in ("source", "output"):
        os.utime(CLIP if change == "source" else "out.mp4", (0, 0))
    detected_indices.clear()
    options = ["--blur", *([change] if change.startswith("--") else [])]
    if change != "no output":
        partial = Path("out.mp4").read_bytes()
        assert "--overwrite" in CliRunner().invoke(main, ["track", str(CLIP), "-o", "out.mp4", *options]).stderr
        assert Path("out.mp4").read_bytes() == partial
    assert "Resuming" not in track("out.mp4", "--overwrite", *options).stderr
    assert len(detected_indices) == len(read_frames("out.mp4")) == len(TIMESTAMPS)


def test_interrupt_while_resuming_keeps_partial_video():
    track("out.mp4", stop_at=20)
    before = Path("out.mp4").read_bytes()
    track("out.mp4", stop_at=5)
    assert Path("out.mp4").read_bytes() == before
    assert "after the first 20 frames" in track("out.mp4").stderr


def test_partial_video_is_kept_without_cache(monkeypatch):
    Path("cache").touch()
    monkeypatch.setattr("dffdm._utils.resume.get_cache_directory", lambda _name: Path("cache", "resume"))
    assert "resumes" not in track("out.mp4", stop_at=5).stderr
    assert len(read_frames("out.mp4")) == 5


@pytest.mark.parametrize("blur", [[], ["--blur"]])
def test_overwrite_keeps_old_file_until_resumed_run_completes(blur):
    output, unrelated, partial = map(Path, ("out.mp4", "out.partial.mp4", "out.partial1.mp4"))
    output.write_bytes(b"old")
    unrelated.write_bytes(b"unrelated")
    for stop_at in 20, 28:
        assert str(partial) in track(str(output), "--overwrite", *blur, stop_at=stop_at).stderr
        assert (output.read_bytes(), len(read_frames(partial))) == (b"old", stop_at)
    assert "Resuming" in track(str(output), "--overwrite", *blur).stderr
    assert len(read_frames(output)) == len(TIMESTAMPS)
    assert {path.name for path in Path().iterdir()} == {"cache", CLIP.name, output.name, unrelated.name}
    assert unrelated.read_bytes() == b"unrelated"


def test_hide_faces_in_video_resumes(monkeypatch, detected_indices):
    add_frame, calls = masking.MaskingWriter.add_frame, itertools.count()

    def add_or_interrupt(*arguments):
        if next(calls) == 20:
            raise KeyboardInterrupt
        add_frame(*arguments)

    monkeypatch.setattr(masking.MaskingWriter, "add_frame", add_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        dffdm.hide_faces_in_video(CLIP, "out.mp4", threads=1)
    assert len(read_frames("out.mp4")) == 20
    dffdm.hide_faces_in_video(CLIP, "out.mp4", threads=1)
    assert detected_indices == [*range(len(TIMESTAMPS))]
    assert len(read_frames("out.mp4")) == len(TIMESTAMPS)


def test_saved_boxes_appear_only_when_resumed_run_completes():
    track("uninterrupted.mp4", "--blur", "--save-boxes=expected.csv")
    track("out.mp4", "--blur", "--save-boxes=boxes.csv", stop_at=20)
    assert not Path("boxes.csv").exists()
    assert "Resuming" in track("out.mp4", "--blur", "--save-boxes=boxes.csv").stderr
    assert Path("boxes.csv").read_bytes() == Path("expected.csv").read_bytes()
