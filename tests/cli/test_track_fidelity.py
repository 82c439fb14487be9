"""The output of `dffdm track -o` looks like its source, and holds nothing that the source does not show."""

import itertools
import re
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from clips import read_frames, to_gray, write_clip
from track_runs import FACE_BOX, track

import dffdm
from dffdm._image.filters import FilterGraph

SUMMARY_ONLY = re.compile(r"(Masked .* frames\n)?")  # and no warning

with_and_without_blur = pytest.mark.parametrize("blur", [[], ["--blur"]])
LIGHT_LEVELS = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50):max-cll=1000,400"


def encode_frames(path, frames, codec, pixel_format, options=None, **attributes):
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, 25, options)
        attributes |= {"width": frames[0].width, "height": frames[0].height, "pix_fmt": pixel_format}
        for name, value in attributes.items():
            setattr(stream.codec_context, name, value)
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = index, Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return path


@with_and_without_blur
@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [("in.mov", "prores_ks", "yuva444p10le"), ("in.mov", "qtrle", "argb"), ("in.webm", "libvpx-vp9", "yuva420p")],
)
def test_transparent_area_is_neither_searched_nor_copied(tmp_path, face_image, name, codec, pixel_format, blur):
    rgba = np.dstack([np.hstack([face_image, face_image]), np.full((240, 640), 255, np.uint8)])
    rgba[:, 320:, 3] = 0
    frames = [av.VideoFrame.from_ndarray(rgba, "rgba") for _ in range(2)]
    clip = encode_frames(tmp_path / name, frames, codec, pixel_format)
    _, lines = track(clip, "-o", tmp_path / "out.mp4", *blur)
    assert [line["time"] for line in lines] == [0, 0.04]
    np.testing.assert_allclose([face["box"] for face in lines[0]["faces"]], [FACE_BOX], atol=20)
    output = to_gray(read_frames(tmp_path / "out.mp4")[0])
    assert output[:, 340:].min() > 245
    assert np.abs(output[:100, :40] - face_image.mean(2)[:100, :40]).mean() < 6
    assert len(dffdm.detect(frames[0])) == 1


def test_audio_removed_by_edit_list_is_not_copied_and_language_is_kept(tmp_path, face_image):
    clip = write_clip(tmp_path / "whole.mov", face_image, audio="aac")
    with av.open(clip) as file, av.open(tmp_path / "in.mov", "w") as trimmed:
        streams = [trimmed.add_stream_from_template(stream) for stream in file.streams]
        streams[1].metadata["language"] = "fra"
        for packet in filter(lambda packet: packet.size, file.demux()):
            if packet.stream_index == 1:  # the muxer hides negative timestamps with an edit list
                packet.pts = packet.dts = packet.pts - 4096
            packet.stream = streams[packet.stream_index]
            trimmed.mux(packet)
    track(tmp_path / "in.mov", "--blur", "-o", tmp_path / "out.mp4")
    with av.open(tmp_path / "in.mov") as file:
        packets = [packet for packet in file.demux(audio=0) if packet.size]
    assert sum(packet.is_discard for packet in packets) >= 4
    with av.open(tmp_path / "out.mp4", container_options={"ignore_editlist": "1"}) as file:
        assert file.streams.audio[0].language == "fra"
        actual = [bytes(packet) for packet in file.demux(audio=0) if packet.size]
    assert actual == [bytes(packet) for packet in packets if not packet.is_discard]


@with_and_without_blur
@pytest.mark.parametrize(("field_order", "height"), [("tff", 48), ("bff", 48), ("bff", 46)])
def test_interlaced_video_stays_interlaced_or_is_deinterlaced(tmp_path, field_order, height, blur):
    combed = np.full((height, 64, 3), 40, np.uint8)
    combed[1::2] = 200
    frame = FilterGraph().apply(av.VideoFrame.from_ndarray(combed), "format=yuv444p", f"setfield={field_order}")
    clip = encode_frames(tmp_path / "in.mkv", [frame], "libx264", "yuv444p", {"flags": "+ildct"})
    track(clip, "-o", tmp_path / "out.mp4", *blur)
    (output,) = read_frames(tmp_path / "out.mp4")
    assert output.interlaced_frame
    first_field = FilterGraph().apply(output, "separatefields")
    assert to_gray(first_field).mean() == pytest.approx(40 if field_order == "tff" else 200, abs=4)
    track(clip, "-o", tmp_path / "out.webm", *blur)
    assert to_gray(read_frames(tmp_path / "out.webm")[0]).std() < 2


def write_hdr_clip(path, image, transfer, frame_count=1):
    """The luma of the bottom rows is a ramp of 10-bit steps."""
    frames = [
        av.VideoFrame.from_ndarray(np.ascontiguousarray(image)).reformat(format="yuv420p10le")
        for _ in range(frame_count)
    ]
    for frame in frames:
        get_luma(frame)[-32:] = 400 + np.arange(320) // 32
    options = {"x265-params": f"log-level=none:lossless=1:{LIGHT_LEVELS}", "preset": "ultrafast"}
    return encode_frames(path, frames, "libx265", "yuv420p10le", options, color_trc=transfer, color_primaries=9)


def get_luma(frame):
    return np.frombuffer(frame.planes[0], "<u2").reshape(frame.height, -1)[:, : frame.width]


@with_and_without_blur
@pytest.mark.parametrize(("transfer", "name"), [(16, "out.mp4"), (18, "out.mkv")])
def test_hdr_keeps_bit_depth_and_light_levels(tmp_path, face_image, transfer, name, blur):
    clip = write_hdr_clip(tmp_path / "in.mp4", face_image, transfer)
    result, _ = track(clip, "-o", tmp_path / name, *blur)
    assert result.exit_code == 0 and SUMMARY_ONLY.fullmatch(result.stderr)
    (source,), (output,) = read_frames(clip), read_frames(tmp_path / name)
    assert (output.format.name, output.color_trc, output.color_primaries) == ("yuv420p10le", transfer, 9)
    for kind in "MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL":
        assert bytes(output.side_data[kind]) == bytes(source.side_data[kind])
    change = np.abs(get_luma(output).astype(int) - get_luma(source))
    assert change[62:178, 114:206].max() > 200
    assert change[-8:, 260:].mean() < 1.5
    assert bool(dffdm.detect(output, threshold=0.8)) != bool(blur)


def test_hdr_in_webm_warns_of_lost_bit_depth(tmp_path, face_image):
    result, _ = track(write_hdr_clip(tmp_path / "in.mp4", face_image, 16), "-o", tmp_path / "out.webm")
    assert result.exit_code == 0 and "8 bits" in result.stderr


def test_hdr_output_resumes(tmp_path, face_image, monkeypatch):
    clip, output = write_hdr_clip(tmp_path / "in.mp4", face_image, 16, 4), tmp_path / "out.mp4"
    update, calls = dffdm.Tracker.update, itertools.count()

    def update_or_interrupt(*arguments):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return update(*arguments)

    monkeypatch.setattr(dffdm.Tracker, "update", update_or_interrupt)
    track(clip, "-o", output)
    assert "Resuming" in track(clip, "-o", output)[0].stderr
    first, *others = (get_luma(frame).astype(int) for frame in read_frames(output))
    assert len(others) == 3 and all(np.abs(luma - first).mean() < 12 for luma in others)


def add_projection_boxes(path):
    """Spherical Video V2: top-bottom stereo, and an equirectangular projection with a yaw and a top bound."""

    def encode_box(name, payload):
        return struct.pack(">I4s", 8 + len(payload), name) + payload

    pose, bounds = struct.pack(">4i", 0, 30 << 16, 0, 0), struct.pack(">5I", 0, 1 << 28, 0, 0, 0)
    projection = encode_box(b"proj", encode_box(b"prhd", pose) + encode_box(b"equi", bounds))
    boxes = encode_box(b"st3d", b"\0\0\0\0\1") + encode_box(b"sv3d", encode_box(b"svhd", bytes(5)) + projection)
    content = bytearray(path.read_bytes())
    offset = content.rindex(b"avcC") - 4
    content[offset:offset] = boxes
    for name in b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1":
        offset = content.rindex(name) - 4
        struct.pack_into(">I", content, offset, struct.unpack_from(">I", content, offset)[0] + len(boxes))
    path.write_bytes(content)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
def test_projection_is_kept(tmp_path, face_image, suffix):
    clip, output = write_clip(tmp_path / "in.mov", face_image, [0, 40]), tmp_path / f"out{suffix}"
    add_projection_boxes(clip)
    result, _ = track(clip, "--blur", "-o", output)
    assert (result.exit_code, len(read_frames(output))) == (0, 2) and SUMMARY_ONLY.fullmatch(result.stderr)
    with av.open(clip) as source_file, av.open(output) as output_file:
        expected, actual = (file.streams.video[0] for file in (source_file, output_file))
        assert actual.sample_aspect_ratio == 1
        expected, actual = expected.codec_context.coded_side_data, actual.codec_context.coded_side_data
    assert actual["spherical"] == expected["spherical"]
    assert actual["stereo_3d"][:8] == expected["stereo_3d"][:8]
