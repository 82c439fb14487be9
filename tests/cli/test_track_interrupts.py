"""An interrupted `dffdm track` leaves a valid video."""

import errno
import itertools
import signal
from functools import partial

import av
import pytest
from clips import read_frames, write_clip
from track_runs import track

from dffdm import Tracker
from dffdm._video import camera
from dffdm._video.writing import VideoWriter


def raise_broken_pipe():
    raise BrokenPipeError(errno.EPIPE, "Broken pipe")


INTERRUPTS = {
    "kill": partial(signal.raise_signal, signal.SIGTERM),
    "ctrl-c": partial(signal.default_int_handler, 0, None),
    "closed pipe": raise_broken_pipe,
}


@pytest.mark.parametrize("blur", [[], ["--blur"]])
@pytest.mark.parametrize("interrupt", INTERRUPTS.values(), ids=INTERRUPTS)
def test_interrupted_recording_is_complete_with_capture_timestamps(tmp_path, monkeypatch, interrupt, blur):
    monkeypatch.setattr(camera, "open_device", lambda _: av.open("testsrc=rate=100,realtime", format="lavfi"))
    iterate_frames = camera.Camera.__iter__

    def interrupted(self):
        yield from itertools.islice(iterate_frames(self), 0, 12, 3)
        interrupt()

    monkeypatch.setattr(camera.Camera, "__iter__", interrupted)
    result, lines = track(0, "-o", tmp_path / "out.mp4", *blur)
    assert (result.exit_code, len(lines)) == (0, 4)
    assert [frame.time for frame in read_frames(tmp_path / "out.mp4")] == pytest.approx(
        [line["time"] for line in lines]
    )


@pytest.mark.parametrize("blur", [[], ["--blur"]])
@pytest.mark.parametrize("interrupt", INTERRUPTS.values(), ids=INTERRUPTS)
def test_interrupted_file_leaves_valid_video(tmp_path, face_image, monkeypatch, interrupt, blur):
    clip, update, calls = write_clip(tmp_path / "in.mp4", face_image, audio="aac"), Tracker.update, itertools.count()
    monkeypatch.setattr(Tracker, "update", lambda *arguments: interrupt() if next(calls) == 6 else update(*arguments))
    result, lines = track(clip, "-o", tmp_path / "out.mp4", *blur)
    assert (result.exit_code, len(lines), len(read_frames(tmp_path / "out.mp4"))) == (1, 6, 6)
    assert "to 0.20 s" in result.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"in.mp4", "out.mp4"}


def test_interrupt_between_encoder_and_muxer_loses_no_packet(tmp_path, face_image, monkeypatch):
    mux = VideoWriter._mux_video

    def interrupted(self, packets):
        if packets:  # during the flush, too
            signal.raise_signal(signal.SIGTERM)
        mux(self, packets)

    monkeypatch.setattr(VideoWriter, "_mux_video", interrupted)
    _, lines = track(write_clip(tmp_path / "in.mp4", face_image, range(0, 4000, 40)), "-o", tmp_path / "out.mp4")
    assert [frame.time for frame in read_frames(tmp_path / "out.mp4")] == pytest.approx(
        [line["time"] for line in lines]
    )


def test_interrupt_before_first_frame_keeps_old_output(tmp_path, face_image, monkeypatch):
    (tmp_path / "out.mp4").write_bytes(b"earlier")
    monkeypatch.setattr(Tracker, "update", lambda *_: INTERRUPTS["ctrl-c"]())
    assert (
        track(write_clip(tmp_path / "in.mp4", face_image), "--overwrite", "-o", tmp_path / "out.mp4")[0].exit_code == 1
    )
    assert (tmp_path / "out.mp4").read_bytes() == b"earlier"
