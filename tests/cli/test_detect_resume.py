"""`dffdm detect` resumes an interrupted run, and overwrites no file unless asked to."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from detect_runs import detect, read_csv_names, read_files
from PIL import Image
from systems import to_native_path

import dffdm
from dffdm._batch import outputs
from dffdm._batch.pipeline import detect_files
from dffdm._batch.worker import Worker

pytestmark = pytest.mark.usefixtures("photos")


@pytest.mark.parametrize("crops", ["out", "out/faces"])
def test_crops_and_blurred_images_never_share_directory(crops):
    detect("photos", "--crop", crops)
    assert "which show faces" in detect("photos", "--blur", "out", status=2).stderr
    shutil.rmtree("out")
    assert detect("photos", "--blur", "out").stderr.startswith("Masked")
    assert "marks blurred images" in detect("photos", "--crop", crops, status=2).stderr


def test_blur_refuses_directory_of_drawn_images():
    detect("photos", "--draw", "out")
    Path("photos/0.png").write_bytes(b"damaged")
    assert "which show faces" in detect("photos", "--blur", "out", "--overwrite", status=2).stderr


@pytest.mark.parametrize("name", ["a.dng", "a.MOV"])
def test_report_does_not_replace_first_glob_match(name):
    Path(name).write_text("precious")
    detect("--csv", name, "photos/0.png", status=2)
    assert Path(name).read_text() == "precious"


@pytest.fixture
def interrupt_at(monkeypatch):
    """Raises the signal when a file starts, and returns the list of processed files."""
    process = Worker.__call__

    def arrange(file, number=signal.SIGINT):
        processed = []

        def interrupting(worker, task):
            if task.file == file:
                signal.raise_signal(number)
            processed.append(task.file)
            return process(worker, task)

        monkeypatch.setattr(Worker, "__call__", interrupting)
        return processed

    interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)  # it is ignored in a background job
    yield arrange
    signal.signal(signal.SIGINT, interrupt)


COMMAND = "photos", "--csv", "out/faces.csv", "--coco", "out/faces.json", "--crop", "crops"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_run_keeps_work_and_resumes(photos, interrupt_at, number):
    interrupt_at(photos[2], number)
    assert "after 2 of 4" in detect(*COMMAND, status=1).stderr
    assert set(read_files("out")) == {"out/faces.csv", "out/faces.json"}
    assert read_csv_names("out/faces.csv") == photos[:2]
    assert len(json.loads(Path("out/faces.json").read_text())["annotations"]) == 2

    processed = interrupt_at(None)
    detect(*COMMAND)
    resumed = read_files("out")
    assert processed == photos[2:] and not list(Path(".cache").rglob("resume/*"))
    assert "--overwrite" in detect(*COMMAND, status=1).stderr
    detect(*COMMAND, "--overwrite")
    assert processed == photos[2:] + photos and read_files("out") == resumed


def test_resume_reprocesses_changed_files(photos, interrupt_at, portrait):
    interrupt_at(photos[3])
    detect(*COMMAND, status=1)
    portrait.rotate(5).save(photos[0])
    Path("crops/1_face1.png").unlink()
    processed = interrupt_at(None)
    detect(*COMMAND)
    assert processed == [photos[0], photos[1], photos[3]]

    interrupt_at(photos[3])
    detect(*COMMAND, "--overwrite", status=1)
    processed = interrupt_at(None)
    detect(*COMMAND, "--overwrite", "--threshold=0.3")
    assert processed == photos


def test_resume_is_keyed_on_align(photos, interrupt_at):
    for before, expected in ((), photos), (("--align",), photos[2:]):
        interrupt_at(photos[2])
        detect(*COMMAND, "--overwrite", *before, status=1)
        processed = interrupt_at(None)
        detect(*COMMAND, "--overwrite", "--align")
        assert (
            processed == expected
            and [dffdm.pictures.size(crop) for crop in Path("crops").glob("*.png")] == [(112, 112)] * 4
        )


def test_closed_pipe_keeps_partial_report(photos):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "dffdm", "detect", "photos", "--json", "--csv", "faces.csv"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, timeout=60)
    os.close(writer)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert read_csv_names("faces.csv") == photos[:1]


@pytest.mark.parametrize(
    ("option", "output", "file"),
    [
        ("--blur", "out", "out/0.png"),
        ("--draw", "out", "out/3.png"),
        ("--crop", "out", "out/1_face1.png"),
        ("--csv", "out/a.csv", "out/a.csv"),
        ("--coco", "out/a.json", "out/a.json"),
    ],
)
def test_existing_output_requires_overwrite(option, output, file, interrupt_at):
    Path("out").mkdir()
    Path(file).write_text("old")
    processed = interrupt_at(None)
    assert f"{to_native_path(file)} exists; pass --overwrite" in detect("photos", option, output, status=1).stderr
    assert not processed and read_files("out") == {file: b"old"}
    detect("photos", option, output, "--overwrite")
    assert Path(file).read_bytes() != b"old"


def test_output_of_other_input_with_same_name_is_kept():
    shutil.copytree("photos", "2024")
    detect("photos", "--blur", "safe")
    assert "exists" in detect("2024", "--blur", "safe", status=1).stderr


def test_output_that_appears_during_run_is_kept(photos):
    def create_file(result, _):
        if result.file == photos[0]:
            Path("out/2.png").write_text("other")

    assert detect_files(["photos"], outputs={"draw": Path("out")}, threads=1, on_result=create_file) == 1
    assert Path("out/2.png").read_text() == "other" and Image.open("out/3.png").size == Image.open(photos[3]).size


@pytest.mark.parametrize("inputs", [["phtos"], ["photos", "phtos"], ["empty"]])
def test_wrong_input_path_keeps_finished_report(inputs):
    Path("empty").mkdir()
    Path("labels.csv").write_text("corrected")
    detect(*inputs, "--csv", "labels.csv", "--overwrite", status=1)
    assert Path("labels.csv").read_text() == "corrected"


def test_wrong_input_path_creates_no_report():
    detect("phtos", "--csv", "labels.csv", status=1)
    assert not Path("labels.csv").exists()


@pytest.mark.parametrize("index", [0, 2])
def test_interruption_keeps_finished_report(photos, interrupt_at, index):
    Path("out").mkdir()
    Path("out/faces.csv").write_text("old")
    interrupt_at(photos[index])
    detect(*COMMAND, "--overwrite", status=1)
    assert read_files("out") == {"out/faces.csv": b"old"}
    processed = interrupt_at(None)
    detect(*COMMAND, "--overwrite")
    assert processed == photos[index:] and read_csv_names("out/faces.csv") == photos


@pytest.mark.parametrize("file", ["out/faces.csv", "crops/0_face1.png"])
def test_resume_keeps_edited_output(photos, interrupt_at, file):
    interrupt_at(photos[2])
    detect(*COMMAND, status=1)
    Path(file).write_text("edited")
    interrupt_at(None)
    assert "exists" in detect(*COMMAND, status=1).stderr and Path(file).read_text() == "edited"


def test_resumed_json_prints_whole_output(photos, interrupt_at):
    expected = detect("photos", "--json").stdout
    interrupt_at(photos[2])
    detect("photos", "--json", status=1)
    processed = interrupt_at(None)
    assert detect("photos", "--json").stdout == expected and processed == photos[2:]


def test_resume_is_keyed_on_details_model(photos, interrupt_at):
    model = dffdm.modelfile.locate_model("details")
    command = "photos", "--json", "--details-model", shutil.copy(model, "mine.safetensors")
    interrupt_at(photos[2])
    detect(*command, status=1)
    os.utime("mine.safetensors", (0, 0))
    processed = interrupt_at(None)
    detect(*command)
    assert processed == photos


KILL_AFTER_CROP = """
import os, sys
from dffdm._batch import worker
from dffdm._cli import main

worker.hide_boxes = lambda *_: os._exit(9)
main(sys.argv[1:])
"""


def test_killed_run_resumes_and_leaves_no_temporary_file(photos):
    command = "photos", "--crop=crops", "--draw=drawn", "--blur=safe", "--csv=out/a.csv"
    killed = subprocess.run([sys.executable, "-c", KILL_AFTER_CROP, "detect", "--device=cpu", "--threads=1", *command])
    assert killed.returncode == 9 and Path("crops/0_face1.png").exists() and len(list(Path().rglob(".dffdm-tmp*"))) == 2
    detect(*command)
    assert read_csv_names("out/a.csv") == photos and not list(Path().rglob(".dffdm-tmp*"))


def test_concurrent_blur_and_draw_cannot_share_directory(monkeypatch):
    check_markers = outputs.check_markers

    def start_other_run(directories):
        monkeypatch.setattr(outputs, "check_markers", check_markers)
        check_markers(directories)
        detect("photos/0.png", "--blur", "out")

    monkeypatch.setattr(outputs, "check_markers", start_other_run)
    assert "marks blurred images" in detect("photos/1.png", "--draw", "out", "--overwrite", status=2).stderr
    assert set(read_files("out")) == {"out/0.png", "out/.dffdm-blurred"}


def test_rerun_removes_stale_crops_only_with_overwrite(portrait):
    detect("photos", "--crop", "crops")
    Image.new("RGB", portrait.size).save("photos/0.png")
    for name in ("1_face2.png", "1_face02.png", "other_face1.png"):
        Path("crops", name).touch()
    before = set(read_files("crops"))
    detect("photos/0.png", "--crop", "crops", status=1)
    assert set(read_files("crops")) == before
    detect("photos", "--crop", "crops", "--overwrite")
    assert before - set(read_files("crops")) == {"crops/0_face1.png", "crops/1_face2.png"}


def test_crop_may_not_have_name_of_drawn_image(portrait):
    portrait.save("photos/0_face1.png")
    assert "another output" in detect("photos", "--crop=out", "--draw=out", "--overwrite", status=2).stderr
