"""What `dffdm track` does with audio, cover art and metadata."""

import av
import pytest
from av.stream import Disposition
from clips import read_frames, write_clip
from track_runs import assert_one_face, track


def test_audio_is_copied(tmp_path, face_image):
    clip = write_clip(tmp_path / "in.mp4", face_image, audio="aac")
    assert track(clip, "-o", tmp_path / "out.mp4")[0].exit_code == 0
    with av.open(clip) as before, av.open(tmp_path / "out.mp4") as after:
        assert list(map(bytes, after.demux(audio=0))) == list(map(bytes, before.demux(audio=0)))
    assert "audio" in track(clip, "-o", tmp_path / "out.webm")[0].stderr


def test_audio_may_be_first_stream(tmp_path, face_image):
    clip = write_clip(tmp_path / "a.mp4", face_image, audio="aac")
    with av.open(clip) as file, av.open(tmp_path / "in.mov", "w") as copy:
        audio_stream, video_stream = (
            copy.add_stream_from_template(stream) for stream in (file.streams[1], file.streams[0])
        )
        for packet in filter(lambda packet: packet.size, file.demux()):
            packet.stream = (video_stream, audio_stream)[packet.stream_index]
            copy.mux(packet)
    result, lines = track(tmp_path / "in.mov", "-o", tmp_path / "out.mp4")
    assert (result.exit_code, result.stderr, len(lines)) == (0, "", 10)


def test_audio_that_muxer_rejects_is_omitted_with_warning(tmp_path, face_image):
    result, lines = track(write_clip(tmp_path / "in.mkv", face_image, audio="libopus"), "-o", tmp_path / "out.mov")
    assert (result.exit_code, len(lines), len(read_frames(tmp_path / "out.mov"))) == (0, 10, 10)
    assert "lacks audio" in result.stderr


def add_cover_art(path, clip, cover, disposition):
    """The cover is the first stream. There is a title and a location too."""
    with av.open(clip) as file, av.open(path, "w") as copy:
        copy.metadata.update(title="Anna's party", location="+48.8584+002.2945/")
        art = copy.add_stream("mjpeg", 25)
        art.codec_context.height, art.codec_context.width = cover.shape[:2]
        art.codec_context.pix_fmt, art.disposition = "yuvj420p", disposition.value
        streams = [copy.add_stream_from_template(stream) for stream in file.streams]
        for stream in streams:
            stream.metadata.update(title="Anna's party", handler_name="Anna's phone")
        copy.mux(art.encode(av.VideoFrame.from_ndarray(cover)) + art.encode(None))
        for packet in file.demux():
            if packet.size:
                packet.stream = streams[packet.stream_index]
                copy.mux(packet)
    return path


@pytest.mark.parametrize("disposition", [Disposition.attached_pic, Disposition.default])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_cover_art_is_ignored_and_metadata_is_dropped(tmp_path, face_image, astronaut, disposition, suffix):
    clip = add_cover_art(
        tmp_path / "in.mp4", write_clip(tmp_path / "a.mp4", face_image, audio="aac"), astronaut, disposition
    )
    output = tmp_path / f"out{suffix}"
    _, lines = track(clip, "--blur", "-o", output)
    assert len(lines) == 10
    assert_one_face(lines)
    assert b"Anna" in clip.read_bytes() and b"Anna" not in output.read_bytes()
    with av.open(clip) as before, av.open(output) as after:
        assert [stream.type for stream in after.streams] == ["video", "audio"]
        assert "location" not in after.metadata
        assert list(map(bytes, after.demux(audio=0))) == list(map(bytes, before.demux(audio=0)))


def test_audio_with_cover_art_is_not_video(tmp_path, face_image, astronaut):
    song = write_clip(tmp_path / "a.mp4", face_image, timestamps=[], audio="aac")
    assert "no video" in track(add_cover_art(tmp_path / "in.mp4", song, astronaut, Disposition.attached_pic))[0].stderr
