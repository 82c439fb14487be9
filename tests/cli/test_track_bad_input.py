"""`dffdm track` on files that are truncated, corrupt or not videos."""

import socket

import av
import numpy as np
import pytest
from clips import read_frames, write_clip
from PIL import Image
from systems import not_on_windows
from track_runs import track


@pytest.mark.parametrize(("name", "codec"), [("in.mp4", "libx264"), ("in.mkv", "libx264"), ("in.avi", "mpeg4")])
def test_truncated_file_keeps_decoded_frames(tmp_path, face_image, name, codec):
    clip = write_clip(tmp_path / name, face_image, range(0, 1600, 40), codec=codec)
    assert track(clip)[0].exit_code == 0
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 2 // 3])
    result, lines = track(clip, "-o", tmp_path / "out.mp4")
    assert result.exit_code == 1
    assert 1 < len(lines) == len(read_frames(tmp_path / "out.mp4")) < 40
    assert "truncated" in result.stderr
    assert f"{lines[-1]['time']:.2f} s" in result.stderr


def test_corruption_error_names_file_with_frame_limit(tmp_path, face_image):
    clip = write_clip(tmp_path / "in.mp4", face_image)
    content = bytearray(clip.read_bytes())
    with av.open(clip) as file:
        start = list(file.demux())[1].pos
    content[start : start + 4] = b"\xff" * 4  # the length of its first NAL unit
    clip.write_bytes(content)
    assert "in.mp4 has corrupt frames" in track(clip, "--frames", 5)[0].stderr


def test_truncation_is_detected_without_stated_duration(tmp_path, face_image):
    first, *rest = (Image.fromarray(np.roll(face_image, shift, 1)) for shift in range(4))
    first.save(tmp_path / "in.gif", save_all=True, append_images=rest, duration=100)
    for clip in tmp_path / "in.gif", write_clip(tmp_path / "in.ts", face_image):
        assert track(clip)[0].exit_code == 0
        clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 2 // 3 | 1])
        result, lines = track(clip)
        assert lines and "truncated" in result.stderr


@pytest.mark.parametrize("content", [None, b"", b"not a video"])
def test_invalid_input_prints_one_line_and_writes_nothing(tmp_path, content):
    if content is not None:
        (tmp_path / "in.mp4").write_bytes(content)
    result, lines = track(tmp_path / "in.mp4", "-o", tmp_path / "out.mp4")
    assert (result.exit_code, lines, result.stderr.count("\n")) == (1, [], 1)
    assert "in.mp4" in result.stderr
    assert {path.name for path in tmp_path.iterdir()} <= {"in.mp4"}


def test_text_file_and_unsupported_color_space_get_specific_errors(tmp_path, face_image):
    (tmp_path / "notes.txt").write_text("some notes\n" * 300)
    assert "no video stream" in track(tmp_path / "notes.txt")[0].stderr
    assert "color space" in track(write_clip(tmp_path / "in.mkv", face_image, colorspace="ycgco"))[0].stderr


def test_input_is_never_overwritten(tmp_path, face_image):
    clip = write_clip(tmp_path / "in.mp4", face_image)
    content = clip.read_bytes()
    assert "also an input" in track(clip, "-o", clip, "--overwrite")[0].stderr
    assert clip.read_bytes() == content


def test_playlist_does_not_access_network(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/a.ts"
        (tmp_path / "in.m3u8").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n")
        assert track(tmp_path / "in.m3u8")[0].exit_code == 1
        assert "only local files" in track(address)[0].stderr
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@not_on_windows
def test_error_names_device_that_is_not_camera():
    result, _ = track("/dev/null")
    assert result.exit_code == 1
    assert "camera /dev/null cannot be opened" in result.stderr


def test_unsupported_codec_is_reported_in_one_line(tmp_path, face_image):
    content = write_clip(tmp_path / "in.mkv", face_image, audio="aac").read_bytes()
    (tmp_path / "in.mkv").write_bytes(content.replace(b"V_MPEG4/ISO/AVC", b"V_MPEG4/ISO/XYZ"))
    result, _ = track(tmp_path / "in.mkv")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "codec" in result.stderr
    (tmp_path / "in.mkv").write_bytes(content.replace(b"A_AAC", b"A_XYZ"))
    result, lines = track(tmp_path / "in.mkv", "-o", tmp_path / "out.mp4")
    assert (result.exit_code, len(lines)) == (0, 10)
    assert "lacks audio" in result.stderr
