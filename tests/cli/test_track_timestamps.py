"""The timestamps in the JSON lines and in the output video of `dffdm track`."""

import numpy as np
import pytest
from clips import read_frames, write_clip
from track_runs import VARIABLE_TIMESTAMPS, assert_one_face, track


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
def test_variable_timestamps_reach_lines_and_video(tmp_path, face_image, suffix):
    output = tmp_path / f"out{suffix}"
    result, lines = track(write_clip(tmp_path / "12:30 é.mkv", face_image, VARIABLE_TIMESTAMPS), "-o", output)
    assert (result.exit_code, result.stderr) == (0, "")
    assert [(line["frame"], line["time"]) for line in lines] == [
        (n, timestamp / 1000) for n, timestamp in enumerate(VARIABLE_TIMESTAMPS)
    ]
    assert_one_face(lines)
    written = read_frames(output)
    assert [frame.time for frame in written] == pytest.approx([line["time"] for line in lines])
    change = np.abs(written[-1].to_ndarray(format="rgb24").astype(int) - face_image).mean(2)
    x1, _, x2, y2 = map(round, lines[-1]["faces"][0]["box"])
    assert change[y2 - 2 : y2 + 2, x1:x2].max(0).mean() > 20  # the box's lower edge
    assert change[:, 250:].mean() < 6


def test_reordered_avi_frames_get_increasing_timestamps(tmp_path, face_image):
    _, lines = track(write_clip(tmp_path / "in.avi", face_image, bf="2"))
    assert [line["time"] for line in lines] == pytest.approx(np.arange(10) / 25)


def test_concatenated_recordings_start_at_zero_and_keep_duration(tmp_path, face_image):
    parts = [
        write_clip(tmp_path / "part.ts", face_image, range(start, start + 400, 40)).read_bytes()
        for start in (9000, 0, 60000)
    ]
    (tmp_path / "in.ts").write_bytes(b"".join(parts))
    _, lines = track(tmp_path / "in.ts", "-o", tmp_path / "out.mkv")
    assert [line["time"] for line in lines] == pytest.approx(np.arange(30) / 25)
    assert [frame.time for frame in read_frames(tmp_path / "out.mkv")] == pytest.approx(np.arange(30) / 25)


def test_elementary_stream_gets_timestamps_from_frame_rate(tmp_path, face_image):
    _, lines = track(write_clip(tmp_path / "in.h264", face_image), "--frames", 3)
    assert [line["time"] for line in lines] == [0, 0.04, 0.08]
