"""`dffdm track --blur`."""

import re

import numpy as np
import pytest
from clips import read_frames, to_gray, write_clip
from PIL import Image
from track_runs import VARIABLE_TIMESTAMPS, assert_one_face, track

import dffdm
from dffdm._anonymization.selection import Detections


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_blur_keeps_timestamps_and_matches_hide_faces_in_video(tmp_path, face_image, suffix):
    clip, output = write_clip(tmp_path / "in.mkv", face_image, VARIABLE_TIMESTAMPS), tmp_path / f"out{suffix}"
    result, lines = track(clip, "--blur", "-o", output)
    assert result.exit_code == 0 and re.fullmatch(r"Masked \d+ faces in 8 of 8 frames\n", result.stderr)
    assert_one_face(lines)
    assert [frame.time for frame in read_frames(output)] == pytest.approx(np.divide(VARIABLE_TIMESTAMPS, 1000))
    dffdm.hide_faces_in_video(clip, tmp_path / f"same{suffix}", threads=1)
    np.testing.assert_array_equal(
        *([*map(to_gray, read_frames(path))] for path in (output, tmp_path / f"same{suffix}"))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "needs --output"), (["-o", "out.mp4", "--max-faces", "1"], "would leave faces"), (["-o", "a.avi"], ".mkv")],
)
def test_blur_rejects_invalid_options(tmp_path, face_image, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    result, _ = track(write_clip(tmp_path / "in.mp4", face_image), "--blur", *options)
    assert result.exit_code == 2 and message in result.stderr
    assert len(list(tmp_path.iterdir())) == 1


def compute_change(source, output, box):
    left, top, right, bottom = map(round, box)
    before, after = (to_gray(read_frames(path)[0])[top:bottom, left:right] for path in (source, output))
    return np.abs(after - before).mean()


@pytest.mark.parametrize(
    ("options", "is_masked"),
    [
        (["--min-face=0.03"], True),
        (["--min-face=0.5", "--threshold=0.999"], True),
        (["--blur-min-face=200"], False),
        (["--blur-threshold=1"], False),
    ],
)
def test_only_blur_options_mask_fewer_faces(tmp_path, astronaut, options, is_masked):
    image = np.full((2160, 2160, 3), 110, np.uint8)  # at this height, --min-face=0.03 is 65 pixels
    image[500:560, 700:760] = Image.fromarray(astronaut[30:210, 134:314]).resize((60, 60))
    clip, output = write_clip(tmp_path / "in.mp4", image, [0]), tmp_path / "out.mp4"
    result, _ = track(clip, "--blur", "-o", output, *options)
    assert result.exit_code == 0
    assert (compute_change(clip, output, (718, 518, 742, 544)) > 15) == is_masked


def test_every_reported_face_is_masked(tmp_path, face_image, monkeypatch):
    monkeypatch.setattr(dffdm.Hider, "_detect", lambda *_, **__: Detections(*np.empty((3, 0, 4))))
    clip, output = write_clip(tmp_path / "in.mp4", face_image, [0]), tmp_path / "out.mp4"
    _, lines = track(clip, "--blur", "-o", output)
    assert compute_change(clip, output, lines[0]["faces"][0]["box"]) > 15
