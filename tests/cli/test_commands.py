import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from systems import link, move_cache, not_on_windows, to_native_path

import dffdm
from dffdm import datasets
from dffdm._cli import main
from dffdm._geometry import boxes

HOPPER_FACE = np.array([172, 108, 352, 330])


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def detect(*arguments, status=0):
    return run("detect", "--device", "cpu", *arguments, status=status)


def list_outputs(directory):
    return sorted(
        path.relative_to(directory).as_posix()
        for path in Path(directory).rglob("*")
        if path.is_file() and not path.name.endswith("blurred")
    )


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, hopper, astronaut):
    monkeypatch.chdir(tmp_path)
    move_cache(monkeypatch, tmp_path / ".cache")
    gray = np.full((60, 80, 3), 128, np.uint8)
    for name, pixels in (("a/me.jpg", hopper), ("b/me.jpg", astronaut[:300, :350]), ("wall.PNG", gray)):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / "photos" / name, quality=95)
    (tmp_path / "photos/notes.txt").write_text("not an image")
    (tmp_path / "photos/._wall.PNG").write_text("what macOS leaves on a memory stick")


def test_version_and_help():
    assert run("--version").stdout.split() == ["dffdm", dffdm.__version__]
    assert "detect" in run("--help").stdout and "alexnet" in run("train", "--help").stdout


def test_detect_imports_no_heavy_library():
    heavy = "{'torch', 'scipy', 'sklearn', 'matplotlib', 'ray', 'av', 'tqdm', 'dffdm.datasets'}"
    code = f"import sys, dffdm._cli; dffdm._cli.main(standalone_mode=False); print({heavy} & set(sys.modules))"
    result = subprocess.run([sys.executable, "-c", code, "detect", "photos"], capture_output=True, text=True)
    assert (result.stdout.splitlines()[-1], result.stderr) == ("set()", "")


@pytest.mark.parametrize("threads", [1, 2])
def test_json_lines_are_in_input_order(threads):
    rows = [json.loads(line) for line in detect("photos", "--json", "--threads", threads).stdout.splitlines()]
    assert [(row["file"], row["width"], row["height"], len(row["faces"])) for row in rows] == [
        (to_native_path("photos/wall.PNG"), 80, 60, 0),
        (to_native_path("photos/a/me.jpg"), 512, 600, 1),
        (to_native_path("photos/b/me.jpg"), 350, 300, 1),
    ]
    assert rows[1]["faces"] == [dffdm.detect("photos/a/me.jpg", device="cpu")[0].to_dict()]
    assert boxes.compute_iou(np.array(rows[1]["faces"][0]["box"]), HOPPER_FACE) > 0.6


def test_batch_continues_after_unreadable_files():
    Path("empty.jpg").touch()
    Path("cut.jpg").write_bytes(Path("photos/a/me.jpg").read_bytes()[:9000])
    Path("nothing").mkdir()
    causes = {"gone.jpg": "No such", "empty.jpg": "empty", "cut.jpg": "cut off", "photos/notes.txt": "not an image"}
    causes["nothing"] = "no images"
    result = detect(*causes, "photos", "--draw", "drawn", status=1)
    for line, (name, cause) in zip(result.stderr.splitlines(), causes.items(), strict=True):
        assert line.startswith(f"Error: {name}: ") and cause in line
    assert f"no face  {to_native_path('photos/wall.PNG')}" in result.stdout
    assert len(result.stdout.splitlines()) == 4 and len(list_outputs("drawn")) == 3


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--model", "nope"], 1, "no such model"),
        (["--set", "colour=red"], 2, "no option 'colour'"),
        (["--set", "rotations=no"], 2, "rotations must be"),
        (["--set", "threads=x"], 2, "with --threads"),
        (["--threshold", "nan"], 2, "threshold"),
        (["--csv", "--json"], 2, "the file to write"),
        (["--crop", ""], 2, "the directory to write"),
        (["--blur", "out", "--model", "alexnet"], 2, "one face only"),
        (["--json", "--csv", "-"], 2, "standard output"),
        (["--csv", "photos/notes.txt/x.csv"], 1, "notes.txt"),
        (["--blur", "out", "--max-faces", "1"], 2, "one face only"),
        (["--csv", "a.txt", "--coco", "a.txt"], 2, "another output"),
        (["--blur-threshold", "0.5"], 2, "require --blur"),
        (["--blur", "out.jpg"], 2, "takes a directory"),
        (["--blur", "out.mp4"], 2, "dffdm track"),
        (["--blur", "out", "--crop", "out/faces"], 2, "show faces"),
    ],
)
def test_invalid_option_prints_one_line(arguments, status, message):
    assert message in detect("photos", *arguments, status=status).stderr.splitlines()[-1]


def test_model_options_are_passed(hopper):
    Image.fromarray(hopper[::-1, ::-1]).save("upside-down.jpg")
    flag, named = (
        detect("upside-down.jpg", "--json", option).stdout for option in ("--rotations", "--set=rotations=True")
    )
    assert flag == named != detect("upside-down.jpg", "--json").stdout


def test_output_names_are_unique(hopper):
    for name in ("me.gif", "me.gif.jpg"):
        Image.fromarray(hopper).save(f"photos/a/{name}")
    detect("photos/a", "photos/b/me.jpg", "--draw", "drawn", "--crop", "crops", "--blur", "hidden", "--threshold", 0.8)
    names = ["a/me.gif.jpg", "a/me.gif~2.jpg", "a/me.jpg", "b/me.jpg"]
    assert list_outputs("drawn") == list_outputs("hidden") == names
    assert list_outputs("crops") == [name.replace(".jpg", "_face1.jpg") for name in names]
    assert Image.open("drawn/b/me.jpg").size == (350, 300)
    assert Image.open("crops/a/me_face1.jpg").size == pytest.approx(HOPPER_FACE[2:] - HOPPER_FACE[:2], rel=0.3)


@pytest.mark.parametrize(
    "arguments",
    [("--draw", "photos"), ("--blur", "link"), ("--crop", "photos"), ("--csv", "photos/b/me.jpg")],
)
def test_inputs_are_never_overlist_outputs(arguments):
    if "link" in arguments:
        link("link", "photos")
    Path("photos/a/me_face1.jpg").write_bytes(Path("photos/b/me.jpg").read_bytes())
    before = {name: Path("photos", name).read_bytes() for name in list_outputs("photos")}
    detect("photos", *arguments, "--overwrite", status=2)
    assert before == {name: Path("photos", name).read_bytes() for name in list_outputs("photos")}


def test_second_run_skips_outputs_of_first():
    for suffix in ("tif", "webp"):
        Image.new("L", (80, 60)).save(f"photos/wall.{suffix}")
    first = detect(".", "--draw", "out/drawn", "--crop", "out/faces").stdout, list_outputs("out")
    assert (
        detect(".", "--draw", "out/drawn", "--crop", "out/faces", "--overwrite").stdout,
        list_outputs("out"),
    ) == first
    assert detect(".").stdout == first[0]
    assert detect("out/drawn").stdout.count(to_native_path("out/drawn") + os.sep) == 5
    detect("out/drawn", "--draw", "out/drawn", status=2)


def test_input_directory_is_not_marked_as_output():
    assert f"may show faces: {to_native_path('photos/a/me.jpg')}" in detect("photos", "--blur", "photos/a").stderr
    assert to_native_path("photos/a/me.jpg") in detect("photos").stdout


def test_model_is_never_overlist_outputs():
    Path("mine").write_bytes(dffdm.modelfile.locate_model("front").read_bytes())
    assert "inputs" in detect("photos", "--model", "mine", "--csv", "mine", status=2).stderr


@not_on_windows
def test_report_keeps_symlink_and_mode():
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    detect("photos", "--csv", "link.csv", "--overwrite")
    assert Path("link.csv").is_symlink() and Path("private.csv").stat().st_mode & 0o777 == 0o600
    assert Path("private.csv").read_text("utf-8-sig").startswith("file,")


@not_on_windows
def test_report_is_written_into_pipe():
    os.mkfifo("pipe.csv")
    with os.fdopen(os.open("pipe.csv", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        detect("photos/a/me.jpg", "--csv", "pipe.csv")
        assert Path("pipe.csv").is_fifo() and b'"photos/a/me.jpg",512,600' in reader.read()


@not_on_windows
def test_piped_image_gets_outputs():
    command = [sys.executable, "-m", "dffdm", "detect", "/dev/stdin", "--crop", "crops"]
    subprocess.run(command, input=Path("photos/a/me.jpg").read_bytes(), check=True)
    assert list_outputs("crops") == ["stdin_face1.jpg"]


@pytest.mark.parametrize(
    "locale", [{"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, {"PYTHONIOENCODING": "cp1252"}]
)
def test_non_ascii_names_under_any_locale(locale):
    def get_output(*arguments):
        command = [sys.executable, "-m", "dffdm", *arguments]
        return subprocess.run(command, env=os.environ | locale, capture_output=True, check=True).stdout

    name = to_native_path("photos/Zoë 日本.jpg")
    Path("photos/a/me.jpg").rename(name)
    assert name in get_output("detect", "photos", "--csv", "-", "--coco", "faces.json").decode()
    assert json.loads(Path("faces.json").read_bytes())["images"][0]["file_name"] == name
    assert b"\\udc" not in get_output("detect", name)
    Path("faces.csv").write_text(f"file,x1,y1,x2,y2,Slice\n{name},172,108,352,330,près", "utf-8")
    report = json.loads(get_output("eval", "faces.csv", "--only", "slice=près", "--json"))
    assert report["models"]["front"]["slices"] == {"slice": {"près": 1}}


def test_blur_masks_rotated_face(hopper):
    Image.fromarray(np.rot90(hopper)).save("sideways.png")
    detect("sideways.png", "--blur", "out")
    x1, y1, x2, y2 = HOPPER_FACE
    face = np.rot90(np.asarray(Image.open("out/sideways.png")), -1)[y1:y2, x1:x2].astype(int)
    assert np.abs(np.diff(face, axis=1)).max() < 12


def test_blur_masks_face_and_drops_metadata(hopper):
    thumbnail, exif = io.BytesIO(), Image.Exif()
    Image.fromarray(hopper[::8, ::8]).save(thumbnail, "JPEG")
    exif[0x0112], exif[0x013B] = 6, "secret"
    metadata = {"exif": exif.tobytes() + thumbnail.getvalue(), "comment": "secret", "xmp": b"secret"}
    Image.fromarray(np.rot90(hopper)).save("phone.jpg", quality=95, **metadata)
    detect("phone.jpg", "--blur", "out")

    data, copy = Path("out/phone.jpg").read_bytes(), np.asarray(Image.open("out/phone.jpg")).astype(int)
    assert b"secret" not in data and b"Exif" not in data and data.count(b"\xff\xd8\xff") == 1
    x1, y1, x2, y2 = HOPPER_FACE
    assert np.abs(np.diff(copy[y1:y2, x1:x2], axis=1)).max() < 12  # no edge is left
    assert np.abs(copy[-100:] - hopper[-100:]).mean() < 5


def test_output_does_not_reveal_transparent_pixels(hopper):
    alpha = np.full(hopper.shape[:2], 255, np.uint8)
    alpha[500:] = 0
    Image.fromarray(np.dstack([hopper, alpha])).save("cut-out.png")
    detect("cut-out.png", "--blur", "out")
    assert (np.asarray(Image.open("out/cut-out.png"))[500:] == 255).all()


@pytest.mark.parametrize(("option", "name"), [("--csv", "faces.csv"), ("--coco", "out/faces.json")])
def test_reports_load_as_datasets(option, name):
    detect("photos", option, name)
    dataset = datasets.read(name)
    assert [len(sample.boxes) for sample in dataset] == [0, 1, 1]
    for sample in dataset:
        faces = dffdm.detect(sample.file, device="cpu")
        np.testing.assert_allclose(sample.boxes, faces.boxes, atol=0.02)
        np.testing.assert_allclose(sample.landmarks, faces.landmarks, atol=0.02)


def test_file_names_are_escaped_in_csv_and_table():
    names = ["=1+1.png", "@a.png", "-2.png", "007", 'a;=b,"c".png', "two\nlines\x1b[31m.png"]
    escaped = "two\\nlines\\x1b[31m.png\n"
    if sys.platform == "win32":  # which allows no quote or control character in a name
        names[4:], escaped = ["a;=b,c.png", "two\u2028lines.png"], "two\\u2028lines.png\n"
    for name in names:
        Path(name).write_bytes(Path("photos/wall.PNG").read_bytes())
    cells = [row["file"] for row in csv.DictReader(io.StringIO(detect("--csv", "-", "--", *names).stdout))]
    assert cells == [f".{os.sep}{name}" for name in names[:4]] + names[4:]
    assert detect(names[-1]).stdout.endswith(escaped)


@pytest.fixture
def labels():
    rows = [
        "file,x1,y1,x2,y2,slice",
        "a/me.jpg,172,108,352,330,near",
        "b/me.jpg,0,200,90,300,wrong",
        "wall.PNG,,,,,empty",
    ]
    Path("photos/labels.csv").write_text("\n".join(rows))


def test_eval_compares_models(labels):
    models = dffdm.modelfile.list_shipped_models()
    chosen = [f"--model={model}" for model in models]
    report = json.loads(run("eval", "photos", *chosen, "--json", "--plot", "curves.svg").stdout)
    assert (report["protocol"], report["pictures"], list(report["models"])) == ("front-camera", 3, models)
    assert report["models"]["front"]["slices"] == {"slice": {"empty": 1, "near": 1, "wrong": 0}}
    assert {figures["found"] for figures in report["models"].values()} == {0.5}
    assert "F1 by overlap" in Path("curves.svg").read_text()


def test_eval_filters_slices_under_named_protocol(labels):
    table = run("eval", "photos", "--only", "slice=near,empty", "--protocol", "course", "--min-face-px", 30).stdout
    assert "2 images, 1 faces" in table and "| AP | 100.0% |" in " ".join(table.split())
    assert "it has empty, near, wrong" in run("eval", "photos", "--only", "slice=far", status=1).stderr
    run("eval", "photos", "--plot", "photos/wall.PNG", status=2)
