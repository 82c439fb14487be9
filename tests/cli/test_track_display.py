"""`dffdm track` applies rotation, crop and sample aspect ratio as a player does."""

import struct

import av
import numpy as np
import pytest
from clips import read_frames, to_gray, write_clip
from track_runs import FACE_BOX, assert_one_face, track

import dffdm


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_boxes_are_in_display_coordinates_and_rotation_is_kept(tmp_path, face_image, degrees, mirrored):
    face_image = np.roll(face_image, -60, 1)  # off center, so that a flip moves the face
    stored = np.rot90(face_image[:, ::-1] if mirrored else face_image, -degrees // 90)
    clip = write_clip(tmp_path / "in.mov", stored, [0, 40], rotation=(degrees, mirrored))
    _, lines = track(clip, "-o", tmp_path / "out.mp4")
    np.testing.assert_allclose(lines[0]["faces"][0]["box"], np.subtract(FACE_BOX, (60, 0, 60, 0)), atol=20)
    before, after = read_frames(clip)[0], read_frames(tmp_path / "out.mp4")[0]
    assert after.rotation == before.rotation
    assert np.abs(after.to_ndarray(format="rgb24").astype(int) - stored).mean() < 8


def test_non_square_pixels_and_odd_sizes(tmp_path, face_image):
    _, lines = track(
        write_clip(tmp_path / "wide.mp4", face_image[:, ::2], sample_aspect_ratio=2), "-o", tmp_path / "out.mp4"
    )
    assert_one_face(lines)
    assert_one_face(track(tmp_path / "out.mp4")[1])
    track(write_clip(tmp_path / "odd.mp4", face_image[:239, :319]), "--overwrite", "-o", tmp_path / "out.mp4")
    assert read_frames(tmp_path / "out.mp4")[0].width == 319


def concatenate_files(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def add_codec_rotation(source, path, degrees):
    """Stated by the codec, on the key frame alone."""
    with av.open(source) as file, av.open(path, "w") as copy:
        old = file.streams.video[0]
        new = copy.add_stream_from_template(old)
        bitstream_filter = av.BitStreamFilterContext(
            f"h264_metadata=display_orientation=insert:rotate={degrees}", old, new
        )
        for packet in file.demux(old):
            for tagged in bitstream_filter.filter(packet) if packet.size else ():
                tagged.stream = new
                copy.mux(tagged)
    return path


@pytest.mark.parametrize("blur", [[], ["--blur"]])
@pytest.mark.parametrize("change", ["size", "rotation", "aspect ratio"])
def test_output_keeps_first_geometry_when_source_changes(tmp_path, face_image, change, blur):
    face_image = face_image.copy()  # --blur takes the suit's badge for a face, so bars mark the shape instead
    face_image[180:] = np.where(np.arange(320) // 16 % 2, 200, 60)[:, None]
    narrow = face_image[:, 80:240]
    if change == "size":
        part = write_clip(tmp_path / "b.ts", narrow.repeat(2, 0).repeat(2, 1))
    elif change == "rotation":
        part = add_codec_rotation(
            write_clip(tmp_path / "rotated.ts", np.rot90(narrow, -1), g="10"), tmp_path / "b.ts", 90
        )
    else:
        part = write_clip(tmp_path / "b.ts", narrow.repeat(2, 1), sample_aspect_ratio=0.5)
    first = write_clip(tmp_path / "a.ts", face_image)
    result, lines = track(concatenate_files(tmp_path / "in.ts", first, part, first), "-o", tmp_path / "out.mp4", *blur)
    assert result.exit_code == 0
    assert [line["width"] * 240 / line["height"] for line in lines] == [320] * 10 + [160] * 10 + [320] * 10
    for frame in read_frames(tmp_path / "out.mp4")[10:20]:
        assert np.percentile(to_gray(frame)[:, :76], 90) < 4 and np.percentile(to_gray(frame)[:, 244:], 90) < 4
        assert np.abs(to_gray(frame) - face_image.mean(2))[215:, 84:236].mean() < 8
        assert bool(dffdm.detect(frame.to_ndarray(format="rgb24"), threshold=0.8)) != bool(blur)


@pytest.mark.parametrize("blur", [[], ["--blur"]])
def test_container_crop_is_applied(tmp_path, face_image, blur):
    stored = np.pad(np.hstack([face_image, face_image]), ((10, 6), (0, 0), (0, 0)))
    content = write_clip(tmp_path / "whole.mov", stored).read_bytes()
    aperture = struct.pack(">I4s8i", 40, b"clap", 320, 1, 240, 1, 160, 1, 2, 1)  # size, and offset from the center
    offset = content.rindex(b"avcC") - 4
    content = bytearray(content[:offset] + aperture + content[offset:])
    for box in b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1":
        size_offset = content.rindex(box) - 4
        struct.pack_into(">I", content, size_offset, struct.unpack_from(">I", content, size_offset)[0] + len(aperture))
    (tmp_path / "in.mov").write_bytes(content)
    assert_one_face(track(tmp_path / "in.mov", "-o", tmp_path / "out.mp4", *blur)[1])
    assert np.abs(to_gray(read_frames(tmp_path / "out.mp4")[0]) - face_image.mean(2))[215:].mean() < 6
