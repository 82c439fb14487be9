import numpy as np
import pytest
from PIL import Image

from dffdm import datasets
from dffdm.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::dffdm.datasets.DatasetWarning")

FACE = "0 .5 .5 .2 .4"
ULTRALYTICS = {f"labels/{split}/{split}.txt": FACE for split in ("train", "val", "test")}
ROBOFLOW = {f"{directory}/labels/{directory.removesuffix('id')}.txt": FACE for directory in ("train", "valid", "test")}
FLAT = {f"labels/{split}.txt": FACE for split in ("train", "val", "test")}


@pytest.fixture
def write_dataset(tmp_path):
    """Writes the files, and a image for each one under labels/."""

    def write_dataset(files):
        for name, contents in files.items():
            (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(contents)
            if "labels/" in name:
                (image := tmp_path / name.replace("labels/", "images/")).parent.mkdir(parents=True, exist_ok=True)
                Image.new("RGB", (200, 100)).save(image.with_suffix(".jpg"))
        return tmp_path

    return write_dataset


def list_stems(images):
    return sorted(image.file.stem for image in images)


@pytest.mark.parametrize(
    "files",
    [
        ULTRALYTICS,
        ROBOFLOW,
        {"labels/train-set/train.txt": FACE, "labels/Eval/val.txt": FACE, "labels/test_images/test.txt": FACE},
        ULTRALYTICS | {"faces.yml": "path: ../gone\ntrain: images/train\nval: [images/val]\ntest: images/test\nnc: 1"},
        ULTRALYTICS | {"data.yaml": "train: C:\\x\\images\\train\nval: /content/x/images/val\ntest: images/test"},
        ROBOFLOW | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [face]"},
        FLAT
        | {"data.yaml": "train: a.txt\nval: b.txt\ntest: [images/test.jpg]"}
        | {"a.txt": "./images/train.jpg", "b.txt": "./images/val.jpg"},
        FLAT | {f"{name}.txt": f"data/images/{name.removesuffix('id')}.jpg" for name in ("train", "valid", "test")},
    ],
)
def test_splits_are_disjoint(write_dataset, files):
    directory = write_dataset(files)
    assert list_stems(datasets.read(directory)) == ["train"]
    dataset = datasets.read_set(directory)
    assert list_stems(dataset.pictures) == ["val"] and dataset.pictures[0].boxes.tolist() == [[80, 30, 120, 70]]
    assert dataset.notes[0].endswith("this is: val.")
    assert list_stems(datasets.read_set(directory, split="test").pictures) == ["test"]
    assert list_stems(datasets.read(directory, split="all")) == ["test", "train", "val"]


def test_dataset_without_splits_is_read_entirely(write_dataset):
    dataset = datasets.read_set(directory := write_dataset(FLAT | {"args.yaml": "val: true\nepochs: 3"}))
    assert (len(dataset.pictures), len(datasets.read(directory)), dataset.notes) == (3, 3, ())
    with pytest.raises(DataError, match="no val split"):
        datasets.read_set(directory, split="val")


def test_labels_named_like_splits_are_not_lists(write_dataset):
    directory = write_dataset({"train1.txt": FACE, "test1.txt": FACE})
    for name in ("train1.jpg", "test1.jpg"):
        Image.new("RGB", (200, 100)).save(directory / name)
    assert list_stems(datasets.read(directory)) == ["test1", "train1"]


def test_evaluating_on_training_images_adds_note(write_dataset):
    directory = write_dataset(FLAT | {"data.yaml": "train: images\nval: images\ntest:"})
    assert "also its training images" in datasets.read_set(directory / "data.yaml").notes[-1]


@pytest.mark.parametrize("names", ["[no, face]", "{0: person, 1: face}"])
def test_config_names_the_classes(write_dataset, names):
    files = {"train/labels/a.txt": "0 .5 .5 .9 .9", "valid/labels/b.txt": "0 .5 .5 .9 .9\n1 .5 .5 .2 .4"}
    directory = write_dataset(files | {"data.yaml": f"train: train/images\nval: valid/images\nnames: {names}"})
    for path, classes in ((directory, ()), (directory, ["face"]), (directory, ["1"]), (directory / "valid", ())):
        assert datasets.read_set(path, classes).pictures[0].boxes.tolist() == [[80, 30, 120, 70]]
    with pytest.raises(DataError, match="--class"):  # the training split has no face, only the other class
        datasets.read(directory)


@pytest.mark.parametrize("corners", range(3, 12))
@pytest.mark.parametrize("start", [0, 2, 4])
def test_polygon_gives_bounding_box(write_dataset, corners, start):
    angles = start + np.linspace(0, 2 * np.pi, corners, endpoint=False)
    polygon = 0.5 + 0.2 * np.c_[np.cos(angles), np.sin(angles)]
    (image,) = datasets.read(write_dataset({"labels/a.txt": " ".join(map(str, [0, *polygon.ravel()]))}))
    np.testing.assert_allclose(image.boxes[0], np.r_[polygon.min(0), polygon.max(0)] * (200, 100, 200, 100), 1e-5)
    assert np.isnan(image.landmarks).all()


def test_keypoints_follow_config(write_dataset):
    landmarks = ".45 .4 .55 .4 .5 .5 .46 .6 .54 .6"
    expected = [[90, 40], [110, 40], [100, 50], [92, 60], [108, 60]]
    np.testing.assert_allclose(
        datasets.read(write_dataset({"labels/a.txt": f"{FACE} {landmarks}"}))[0].landmarks[0], expected
    )
    named = "kpt_shape: [3, 2]\nkpt_names: {0: [nose, left_eye, right_eye]}"
    (image,) = datasets.read(write_dataset({"labels/a.txt": f"{FACE} .5 .5 .55 .4 .45 .4", "data.yaml": named}))
    np.testing.assert_allclose(image.landmarks[0, :3], expected[:3])
    (image,) = datasets.read(write_dataset({"labels/a.txt": FACE + " .5 .4 2" * 68, "data.yaml": "kpt_shape: [68, 3]"}))
    assert image.points[0].tolist() == [[100, 40]] * 68 and image.boxes.tolist() == [[80, 30, 120, 70]]


@pytest.mark.parametrize("extra", [{}, {"data.yaml": "train: images/train\nval: images/val"}])
def test_label_file_without_image_is_rejected(write_dataset, extra):
    directory = write_dataset(
        ULTRALYTICS | extra | {"labels/val/gone.txt": FACE, "images/val/README.txt": "3 of 5 are blurred"}
    )
    (directory / "images/val/gone.jpg").unlink()
    with pytest.raises(DataError, match=r"gone\.txt: its image is missing"):
        datasets.read_set(directory)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("train: [images", "not valid YAML"),
        ("- images", "not a YOLO dataset config"),
        ("train: /gone/train/images", "'/gone/train/images' is not in"),
        ("names: face", "names must list"),
        ("kpt_shape: [5, 7]", "kpt_shape must be"),
        ("train: {a: b}", "malformed"),
    ],
)
def test_invalid_config_is_rejected(write_dataset, config, message):
    with pytest.raises(DataError, match=f"data.yaml: {message}"):
        datasets.read(write_dataset(FLAT | {"data.yaml": config}))


def test_split_directory_uses_parent_config_of_any_name(write_dataset):
    directory = write_dataset({"labels/val/a.txt": f"{FACE}\n1 .5 .5 .1 .1", "people.yml": "names: [person, face]"})
    assert datasets.read(directory / "images/val")[0].face_labels == [{"class": "face"}]
