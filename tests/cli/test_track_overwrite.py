"""The output rule in `dffdm track -o` and `hide_faces_in_video`."""

import pytest
from clips import read_frames, write_clip
from systems import not_on_windows
from track_runs import track

import dffdm
from dffdm.errors import OutputExistsError


@pytest.mark.parametrize("blur", [[], ["--blur"]])
def test_expanded_glob_does_not_replace_original(tmp_path, face_image, blur):
    first, second = (
        write_clip(tmp_path / f"holiday{index}.mp4", face_image, [0] if index == 2 else [0, 40]) for index in (1, 2)
    )
    original = first.read_bytes()
    result, lines = track(*blur, "-o", first, second)
    assert (result.exit_code, lines, first.read_bytes()) == (1, [], original)
    assert "--overwrite" in result.stderr
    assert track(*blur, "--overwrite", "-o", first, second)[0].exit_code == 0
    assert len(read_frames(first)) == 1


def test_hide_faces_in_video_replaces_only_with_overwrite(tmp_path, face_image):
    clip, output = write_clip(tmp_path / "in.mp4", face_image, [0]), tmp_path / "out.mp4"
    output.write_bytes(b"old")
    with pytest.raises(OutputExistsError):
        dffdm.hide_faces_in_video(clip, output)
    assert output.read_bytes() == b"old"
    dffdm.hide_faces_in_video(clip, output, overwrite=True)
    assert len(read_frames(output)) == 1


@not_on_windows
def test_output_is_no_more_readable_than_source(tmp_path, face_image):
    clip = write_clip(tmp_path / "in.mp4", face_image, [0])
    clip.chmod(0o600)
    track(clip, "-o", tmp_path / "out.mp4")
    assert (tmp_path / "out.mp4").stat().st_mode & 0o777 == 0o600
