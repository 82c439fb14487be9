"""`dffdm detect` covers every frame of a file, writes each output format, and leaks no face."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from detect_runs import detect, read_files
from PIL import Image, ImageSequence, PngImagePlugin
from systems import not_on_windows, to_native_path

import dffdm
from dffdm import datasets

pytestmark = pytest.mark.usefixtures("photos")


def test_skipped_videos_and_raw_files_are_named():
    for name in ("a.MOV", "b.mp4", "c.dng"):
        Path("photos", name).touch()
    videos, raw = detect("photos").stderr.splitlines()
    assert "dffdm track" in videos and videos.endswith(f"{to_native_path('photos/a.MOV')} and 1 more")
    assert raw.endswith(to_native_path("photos/c.dng"))


@pytest.mark.parametrize(
    ("name", "copy"),
    [*((f"a.{end}", f"a.{end}") for end in ("tif", "gif", "png", "webp", "avif")), ("a.heic", "a.heic.tif")],
)
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_every_frame_is_detected_and_written(name, copy, portrait):
    first, *others = Image.new("RGB", portrait.size, "grey"), portrait.copy(), portrait.transpose(Image.FLIP_LEFT_RIGHT)
    if name == "a.heic":
        pages = pillow_heif.from_pillow(first)
        for page in others:
            pages.add_from_pillow(page)
        pages.save(name)
    else:
        first.save(name, save_all=True, append_images=others, duration=[50, 100, 200], loop=0, comment="secret")
    result = detect(name, "--json", "--blur", "out", "--crop", "crops", "--csv", "faces.csv")
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(record["frame"], len(record["faces"])) for record in records] == [(0, 0), (1, 1), (2, 1)]
    assert [line[-2:] for line in Path("faces.csv").read_text().splitlines()[1:]] == [",0", ",1", ",2"]
    assert len(list(Path("crops").glob("*_face[12].*"))) == 2

    assert b"secret" not in Path("out", copy).read_bytes()
    frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(Image.open(Path("out", copy)))]
    assert len(frames) == 3
    assert all(np.ptp(np.asarray(frame)[60:74, 70:100, 0]) < 80 for frame in frames)  # the dark glasses are gone
    assert np.abs(np.asarray(frames[1])[160:] - np.asarray(portrait, int)[160:]).mean() < 12
    if not copy.endswith(".tif"):
        assert [frame.info["duration"] for frame in frames] == [50, 100, 200]


@pytest.mark.parametrize(("option", "report"), [("--csv", "faces.csv"), ("--coco", "faces.json")])
def test_multiframe_report_is_refused_as_dataset(option, report, portrait):
    portrait.rotate(9).save("a.gif", save_all=True, append_images=[portrait])
    detect("a.gif", option, report)
    with pytest.raises(dffdm.DataError, match=r"several frames|listed twice"):
        datasets.read(report)


def test_pages_may_differ_in_size_and_missing_page_is_error(portrait):
    portrait.save("a.tif", save_all=True, append_images=[portrait.resize((300, 350))])
    detect("a.tif", "--draw", "out")
    assert [page.size for page in ImageSequence.Iterator(Image.open("out/a.tif"))] == [portrait.size, (300, 350)]
    Path("cut.tif").write_bytes(Path("a.tif").read_bytes()[:-9000])
    assert "Error: cut.tif: damaged" in detect("cut.tif", "--draw", "out", status=1).stderr
    assert set(read_files("out")) == {"out/.dffdm-unblurred", "out/a.tif"}


@pytest.mark.parametrize("name", ["a.mpo", "a.jpg"])
def test_both_stereo_views_are_detected_and_written(name, portrait):
    Image.new("RGB", portrait.size, "grey").save(name, "MPO", save_all=True, append_images=[portrait])
    records = [json.loads(line) for line in detect(name, "--json", "--blur", "out").stdout.splitlines()]
    assert [(record["frame"], len(record["faces"])) for record in records] == [(0, 0), (1, 1)]
    _, second = (np.asarray(view, int) for view in ImageSequence.Iterator(Image.open(Path("out", name))))
    assert np.ptp(second[60:74, 70:100, 0]) < 80 and np.abs(second[160:] - np.asarray(portrait)[160:]).mean() < 12


@pytest.mark.parametrize("extra", ["preview", "gain map", "stripped", "mask", "mask in BigTIFF"])
def test_auxiliary_images_are_ignored(extra, portrait):
    name, other = "a.jpg", portrait.reduce(2) if extra == "preview" else portrait.copy()
    other.encoderinfo = {"xmp": b'hdrgm:Version="1.0"'} if extra == "gain map" else {}
    portrait.save(name, "MPO", save_all=True, append_images=[other])
    if extra == "stripped":
        Path(name).write_bytes(Path(name).read_bytes().partition(b"\xff\xd9")[0] + b"\xff\xd9")
    elif "mask" in extra:
        with tifffile.TiffWriter(name := "a.tif", bigtiff="Big" in extra) as pages:
            pages.write(np.asarray(portrait))
            pages.write(np.ones(portrait.size[::-1], bool), subfiletype=4, photometric="mask")
    assert "frame" not in json.loads(detect(name, "--json", "--blur", "out").stdout)
    assert getattr(Image.open(Path("out", name)), "n_frames", 1) == 1


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipe_is_opened_once(portrait):
    portrait.convert("L").save("a.pgm")  # whose pixels Pillow would map from the file
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[Path("a.pgm").read_bytes()], daemon=True).start()
    command = [sys.executable, "-m", "dffdm", "detect", "pipe", "--json"]
    assert len(json.loads(subprocess.check_output(command, timeout=60))["faces"]) == 1


def test_output_too_large_for_format_prints_one_line():
    Image.new("L", (17000, 2)).save("a.webp", "PNG")
    assert "a.webp: cannot write its output" in detect("a.webp", "--draw", "out", status=1).stderr


def test_parquet_includes_details():
    parquet = pytest.importorskip("pyarrow.parquet")
    record = json.loads(detect("photos/0.png", "--details", "--json", "--parquet", "a.parquet").stdout)
    assert "pose" in record["faces"][0]
    assert parquet.read_table("a.parquet").to_pylist() == [record | {"error": None, "frame": None}]


def test_csv_details_load_as_dataset():
    Image.new("RGB", (50, 50)).save("wall.png")
    result = detect("photos/0.png", "wall.png", "--details", "--json", "--csv", "a.csv")
    records = [json.loads(line) for line in result.stdout.splitlines()]
    (face,), (sample, wall) = records[0]["faces"], datasets.read("a.csv")
    for read, key in ((sample.points, "points"), (sample.poses, "pose"), (sample.eyes_open, "eyes_open")):
        np.testing.assert_allclose(read, [face[key]], atol=1e-3)
    np.testing.assert_allclose(sample.irises, [face["irises"]], atol=1e-3)
    np.testing.assert_allclose(sample.eye_gaze, [face["eye_gaze"]], atol=1e-3)
    np.testing.assert_allclose(sample.blendshapes, [list(face["blendshapes"].values())], atol=1e-3)
    assert not len(wall.boxes) and not any(name.startswith("point") for name in sample.labels)


def test_blur_matches_hide_faces():
    detect("photos/0.png", "--blur", "out")
    assert np.abs(np.asarray(Image.open("out/0.png"), int) - dffdm.hide_faces("photos/0.png", device="cpu")).mean() < 1


def test_aligned_crops_use_full_resolution(hopper):
    Image.fromarray(hopper).resize((2048, 2400)).save("large.jpg")
    detect("large.jpg", "--min-face=0.2", "--crop=crops", "--align")
    expected = dffdm.detect("large.jpg", min_face=0.2)[0].align("large.jpg")
    assert np.abs(np.asarray(Image.open("crops/large_face1.jpg"), float) - expected).mean() < 4


def test_align_requires_crop_and_landmarks():
    assert "--crop" in detect("photos", "--align", status=2).stderr
    command = "photos/0.png", "--crop=crops", "--align", "--model=ssd"
    assert "add --details" in detect(*command, status=2).stderr and not Path("crops").exists()
    detect(*command, "--details")
    assert dffdm.pictures.size("crops/0_face1.png") == (112, 112)


@not_on_windows
def test_outputs_are_no_more_readable_than_sources(photos):
    Path(photos[0]).chmod(0o600)
    detect("photos", "--csv", "out/faces.csv", "--coco", "out/faces.json", "--crop", "crops", "--blur", "safe")
    private = "out/faces.csv", "out/faces.json", "crops/0_face1.png", "safe/0.png"
    assert {Path(file).stat().st_mode & 0o777 for file in private} == {0o600}
    assert Path("safe/1.png").stat().st_mode == Path(photos[1]).stat().st_mode


@pytest.mark.parametrize(
    ("options", "is_masked"),
    [
        (["--min-face=1"], True),
        (["--threshold=1"], True),
        (["--threshold=1", "--blur-threshold=1"], False),
        (["--min-face=1", "--blur-min-face=400"], False),
        (["--blur-threshold=1"], True),  # because it is reported
    ],
)
def test_only_blur_options_reduce_mask(options, is_masked, portrait):
    canvas = Image.new("RGB", (1800, 1800))  # the face is under the default detector's min_face, whose faces are masked
    canvas.paste(portrait)
    canvas.save("a.png")
    detect("a.png", "--blur", "out.png", *options)
    glasses = np.asarray(Image.open("out.png"))[60:74, 70:100, 0]
    assert (np.ptp(glasses) < 80) == is_masked


def test_single_output_file_takes_format_from_its_suffix():
    detect("photos/0.png", "--blur", "out.jpg")
    assert Image.open("out.jpg").format == "JPEG" and not list(Path().glob(".dffdm*"))
    assert "use .jpg" in detect("photos/0.png", "--draw", "out.heic", status=2).stderr


def test_video_input_names_track_command():
    Path("clip.mkv").write_bytes(b"\x1aE\xdf\xa3" + bytes(64))
    assert "dffdm track" in detect("clip.mkv", status=1).stderr


@pytest.mark.parametrize("name", ["panorama.tif", "panorama.png"])
def test_blur_keeps_projection_of_xmp_stored_as_text(portrait, name):
    xmp = '<rdf:Description GPano:ProjectionType="equirectangular"/>'
    if name.endswith(".tif"):
        orientation_tag, xmp_tag = (274, "H", 1, 1, True), (700, "s", 0, xmp, True)
        tifffile.imwrite(name, np.asarray(portrait), extratags=[orientation_tag, xmp_tag])
    else:
        chunks = PngImagePlugin.PngInfo()
        chunks.add_text("xmp", xmp)
        portrait.save(name, pnginfo=chunks)
    detect(name, "--blur", "masked")
    with Image.open(Path("masked", name)) as output:
        assert b'GPano:ProjectionType="equirectangular"' in output.info["xmp"]


@pytest.mark.parametrize("page_count", [1, 2])
def test_outputs_of_uncompressed_tiff_with_upright_orientation_tag(portrait, page_count):
    portrait.save("scan.tif", tiffinfo={274: 1}, save_all=True, append_images=[portrait] * (page_count - 1))
    detect("scan.tif", "--blur", "masked", "--crop", "crops")
    with Image.open("masked/scan.tif") as output:
        assert (output.size, output.n_frames) == (portrait.size, page_count)
    assert len(list(Path("crops").glob("scan_face*"))) == page_count
