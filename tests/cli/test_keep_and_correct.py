"""`--keep`, `--keep-id`, `--save-boxes` and `--boxes`, and the same in Python."""

import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from clips import read_frames, write_clip
from PIL import Image
from synthetic_recognizers import write_recognizer
from track_runs import track

import dffdm
from dffdm import datasets
from dffdm._anonymization.selection import exclude_faces
from dffdm._cli import main

# Regions of `pair`, as x1, y1, x2, y2.
REGIONS = {"astronaut": (100, 90, 150, 160), "hopper": (325, 75, 375, 150), "background": (200, 250, 240, 290)}
HEADER = "file,frame,x1,y1,x2,y2\n"
SOLID = "--blur-style=solid"


@pytest.fixture(autouse=True)
def pair(tmp_path, monkeypatch, astronaut, hopper):
    monkeypatch.chdir(tmp_path)
    pixels = np.hstack([astronaut[:300, 100:324], Image.fromarray(hopper).reduce(2)])
    Image.fromarray(pixels).save("pair.png")
    Image.fromarray(hopper).save("hopper.png")
    return pixels


@pytest.fixture
def clip(pair):
    return write_clip(Path("in.mp4"), pair, range(0, 160, 40))


def detect(*arguments, status=0):
    result = CliRunner().invoke(main, ["detect", "--device=cpu", SOLID, *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr


def list_masked(image):
    pixels = dffdm.pictures.load(image).pixels.astype(int)
    return {name for name, (x1, y1, x2, y2) in REGIONS.items() if np.abs(pixels[y1:y2, x1:x2] - 128).max() < 8}


def list_masked_by_frame(path):
    return [list_masked(frame) for frame in read_frames(path)]


def format_row(file, frame, region):
    return ",".join(map(str, [file, frame, *REGIONS.get(region, [""] * 4)])) + "\n"


def test_summary_counts_faces_and_names_unmasked_files():
    Image.new("RGB", (64, 64)).save("wall.png")
    lines = detect("pair.png", "wall.png", "--blur=out", "--blur-threshold=1", "--min-face=0.1").splitlines()
    assert lines == ["No face was masked in wall.png", "Masked 2 faces in 1 of 2 files"]


def test_saved_boxes_reproduce_output_and_load_as_dataset():
    Image.new("RGB", (64, 64)).save("=wall.png")
    detect("pair.png", "=wall.png", "--blur=first", "--save-boxes=first/boxes.csv")
    assert [image.file.resolve() for image in datasets.read("first/boxes.csv")] == [
        Path(name).resolve() for name in ("pair.png", "=wall.png")
    ]
    assert "Warning" not in detect("pair.png", "=wall.png", "--blur=second", "--boxes=first/boxes.csv")
    assert list_masked("second/pair.png") == list_masked("first/pair.png") == {"astronaut", "hopper"}
    assert "--overwrite" in detect("pair.png", "--blur=third", "--save-boxes=first/boxes.csv", status=1)
    options = "--save-boxes=first/boxes.csv", "--boxes=first/boxes.csv", "--overwrite"
    assert "one of the inputs" in detect("pair.png", "--blur=third", *options, status=2)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject some of these file names")
@pytest.mark.parametrize(
    ("name", "similar_name"), [(b"a\\b.png", "a/b.png"), (b"caf\xe9%41.png", "caf?%41.png"), (b"b.png ", "b.png")]
)
def test_saved_boxes_apply_to_file_whose_name_needs_escaping(pair, name, similar_name):
    name = os.fsdecode(name)
    Path("a").mkdir()
    for file in name, similar_name:
        Image.fromarray(pair).save(file, "PNG")
    detect(name, "--blur=first.png", "--save-boxes=boxes.csv")
    saved_name = Path("boxes.csv").read_text(encoding="utf-8").splitlines()[1].split(",")[0]
    Path("boxes.csv").write_text(HEADER + format_row(saved_name, 0, "background"), encoding="utf-8")

    detect(name, "--blur=listed.png", "--boxes=boxes.csv")
    detect(similar_name, "--blur=unlisted.png", "--boxes=boxes.csv")
    assert list_masked("listed.png") == {"background"}
    assert list_masked("unlisted.png") == {"astronaut", "hopper"}


@pytest.mark.parametrize("label_format", ["csv", "jsonl", "yolo"])
def test_listed_image_gets_exactly_its_boxes_and_other_is_detected(pair, label_format):
    Path("images").mkdir()
    for name in "ab":
        Image.fromarray(pair).save(f"images/{name}.png")
    path, text = {
        "csv": ("boxes.csv", HEADER + format_row("images/a.png", "", "background")),
        "jsonl": ("boxes.jsonl", json.dumps({"file": "a.png", "faces": [{"box": [200, 250, 40, 40]}]})),
        "yolo": ("images/a.txt", f"0 {220 / 480} {270 / 300} {40 / 480} {40 / 300}"),
    }[label_format]
    Path(path).write_text(text)
    messages = detect("images", "--blur=out", "--boxes", "images" if label_format == "yolo" else path)
    assert list_masked("out/a.png") == {"background"} and "a.png: a detected face has no box" in messages
    assert list_masked("out/b.png") == {"astronaut", "hopper"} and "b.png: it or a frame of it is not in" in messages


def test_boxes_apply_to_their_page(pair):
    Image.fromarray(pair).save("a.tif", save_all=True, append_images=[Image.fromarray(pair)])
    Path("boxes.csv").write_text(HEADER + format_row("a.tif", 1, "background"))
    detect("a.tif", "--blur=out", "--boxes=boxes.csv")
    with Image.open("out/a.tif") as pages:
        assert list_masked(np.array(pages)) == {"astronaut", "hopper"}
        pages.seek(1)
        assert list_masked(np.array(pages)) == {"background"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,width,height,x1,y1,x2,y2\npair.png,960,600,1,1,50,50", "it was resized"),
        (HEADER + "pair.png,0,50,50,10,10", "line 2: the box from (50, 50)"),
        (HEADER + "pair.png,first,1,1,50,50", "frame must be an index"),
        ("file\npair.png", "no boxes"),
    ],
)
def test_invalid_boxes_write_no_image(text, message):
    Path("boxes.csv").write_text(text)
    assert message in detect("pair.png", "--blur=out", "--boxes=boxes.csv", status=1)
    assert not Path("out/pair.png").exists()


def test_hider_saves_and_applies_boxes(pair):
    dffdm.Hider(device="cpu").save_boxes(["pair.png"], "boxes.csv")
    with Path("boxes.csv").open("a") as file:
        file.write("pair.png,0,480,300,200,250,240,290\n")
    hider = dffdm.Hider(device="cpu", style="solid", boxes="boxes.csv")
    assert list_masked(hider.hide("pair.png")) == set(REGIONS)
    with pytest.warns(UserWarning, match="does not list"):
        assert list_masked(hider.hide(pair)) == {"astronaut", "hopper"}


def test_keep_leaves_only_that_person_visible(pair, clip):
    recognizer = dffdm.Recognizer(write_recognizer("model.onnx"), threshold=0.75)
    settings = {"device": "cpu", "style": "solid", "keep": "hopper.png", "recognizer": recognizer}
    hider = pickle.loads(pickle.dumps(dffdm.Hider(**settings)))
    assert list_masked(hider.hide(pair)) == {"astronaut"}
    assert len(hider.find(pair[:, :224]))  # the best match, but below the threshold
    dffdm.hide_faces_in_video(clip, "out.mp4", **settings)
    assert list_masked_by_frame("out.mp4") == [{"astronaut"}] * 4


def test_keep_option_exempts_reported_face(clip):
    options = "--keep=hopper.png", f"--recognizer={write_recognizer('model.onnx')}"
    detect("pair.png", "--blur=out.png", *options)
    track(clip, "--blur", SOLID, "-o", "out.mp4", *options)
    assert [list_masked("out.png"), *list_masked_by_frame("out.mp4")] == [{"astronaut"}] * 5
    assert "exactly one face" in detect("hopper.png", "--blur=out", "--keep=pair.png", options[1], status=1)


def test_kept_face_does_not_exempt_overlapping_neighbor():
    boxes = np.array([[100.0, 100, 150, 160], [110, 100, 160, 160]])
    assert exclude_faces(boxes, boxes[:1] + 1).tolist() == boxes[1:].tolist()


def test_keep_id_leaves_only_that_track_visible(clip):
    _, lines = track(clip)
    hopper_id = max(lines[0]["faces"], key=lambda face: face["box"][0])["id"]
    result, _ = track(clip, "--blur", SOLID, "-o", "out.mp4", "--keep-id", hopper_id, "--keep-id", 9)
    assert "No track has the id 9" in result.stderr
    dffdm.hide_faces_in_video(clip, "same.mp4", style="solid", keep_ids=[hopper_id])
    assert list_masked_by_frame("out.mp4") == list_masked_by_frame("same.mp4") == [{"astronaut"}] * 4


def test_keep_id_does_not_pass_to_another_person_at_a_cut(pair, hopper):
    after_cut = pair.copy()
    after_cut[:, :224] = np.asarray(Image.fromarray(hopper).reduce(2))[:, 8:232]
    clip = write_clip(Path("cut.mp4"), [pair] * 2 + [after_cut] * 2, range(0, 160, 40))
    _, lines = track(clip)
    (left_id,) = {min(line["faces"], key=lambda face: face["box"][0])["id"] for line in lines}
    result, _ = track(clip, "--blur", SOLID, "-o", "out.mp4", "--keep-id", left_id)
    assert f"Track {left_id} changes abruptly at 0.08 s" in result.stderr
    assert list_masked_by_frame("out.mp4")[2:] == [{"astronaut", "hopper"}] * 2


def test_track_refuses_visible_faces_among_blurred_images(clip):
    detect("pair.png", "--blur", "safe")
    result, _ = track(clip, "-o", "safe/out.mp4")
    assert "marks blurred images" in result.stderr and not Path("safe/out.mp4").exists()


def test_video_boxes_apply_by_frame_and_unlisted_frames_are_detected(clip):
    rows = [format_row(clip, *row) for row in [(0, "background"), (0, "hopper"), (2, None)]]
    Path("boxes.csv").write_text(HEADER + "".join(rows))
    result, _ = track(clip, "--blur", SOLID, "-o", "out.mp4", "--boxes=boxes.csv", "--save-boxes=saved.csv")
    expected = [{"background", "hopper"}, {"astronaut", "hopper"}, set(), {"astronaut", "hopper"}]
    assert list_masked_by_frame("out.mp4") == expected
    assert "In 2 of 4 frames, from frame 1, boxes.csv has no row" in result.stderr
    assert "In 2 of 4 frames, from frame 0, a tracked face has no box" in result.stderr
    mask_count = dffdm.hide_faces_in_video(clip, "same.mp4", style="solid", boxes="saved.csv")
    assert list_masked_by_frame("same.mp4") == expected and f"Masked {mask_count} faces in 3 of 4" in result.stderr


def test_row_past_last_frame_is_reported(clip):
    Path("boxes.csv").write_text(HEADER + format_row(clip, 3, "hopper") + format_row(clip, 40, "hopper"))
    result, _ = track(clip, "--blur", "-o", "out.mp4", "--boxes=boxes.csv")
    assert "lists frame 40 of" in result.stderr and "last frame is 3" in result.stderr


def test_video_boxes_never_replace_existing_file(clip):
    Path("boxes.csv").write_text(text := HEADER + format_row(clip, 0, "hopper"))
    with pytest.raises(dffdm.OutputExistsError):
        dffdm.hide_faces_in_video(clip, "out.mp4", save_boxes="boxes.csv")
    with pytest.raises(ValueError, match="also an input"):
        dffdm.hide_faces_in_video(clip, "out.mp4", boxes="boxes.csv", save_boxes="boxes.csv", overwrite=True)
    assert Path("boxes.csv").read_text() == text and not Path("out.mp4").exists()
