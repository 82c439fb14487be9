"""`dffdm train hog`, `sift` and `alexnet`, and the SVMs under them."""

import json
import os

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageDraw
from skimage import data

import dffdm
from dffdm import datasets, modelfile
from dffdm._cli import main
from dffdm._geometry import boxes
from dffdm.training.cache import Cache
from dffdm.training.sliding_window import backbones, pyramid, samples, svm, templates

SHORT_RUN = "--negatives", 400, "--rounds", 1


def train(*arguments):
    return CliRunner().invoke(main, ["train", *map(str, arguments)])


def create_scene(index):
    photo = Image.fromarray([data.coffee, data.rocket, data.brick, data.grass][index % 4]()).convert("L")
    return photo.resize((160, 120)).rotate(180 * (index // 4))


def draw_target(image, box):
    """Rings: something that is not a face."""
    canvas, box = ImageDraw.Draw(image), np.array(box)
    for ring, color in enumerate((250, 10, 250, 10)):
        canvas.ellipse((box + np.tile(box[2:] - box[:2], 2) * ring * [0.12, 0.12, -0.12, -0.12]).tolist(), color)
    return image


@pytest.fixture(autouse=True)
def reduce_positive_count(monkeypatch):
    monkeypatch.setattr(pyramid, "TARGET_POSITIVE_COUNT", 100)


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    crops, backgrounds = tmp_path_factory.mktemp("crops"), tmp_path_factory.mktemp("backgrounds")
    for index in range(6):
        draw_target(create_scene(index), (30, 30, 78, 78)).crop((26, 26, 82, 82)).save(crops / f"{index}.png")
        create_scene(index).save(backgrounds / f"{index}.png")
    return crops, backgrounds


def assert_detects_target(model, box=(60, 30, 120, 90)):
    detections = dffdm.Detector(model, threshold=0.3).detect(draw_target(create_scene(7), box))
    assert boxes.compute_iou(detections.boxes[0], np.array(box)) > 0.6
    assert not dffdm.Detector(model).detect(create_scene(7))


@pytest.mark.parametrize(
    "kind", ["hog --cost 1", "hog --cost 1 --cell 6 --variant dalal-triggs", "sift", "sift --kernel linear"]
)
def test_training_on_crops_detects_any_object(directories, tmp_path, kind):
    result = train(*kind.split(), *directories, "-o", out := tmp_path / "rings", *SHORT_RUN)
    assert result.exit_code == 0, result.output
    assert_detects_target(out)
    assert np.asarray(Image.open(tmp_path / "rings.png")).max() == 255


def test_training_on_dataset_learns_aspect_ratio(tmp_path):
    lines = []
    for index in range(6):
        draw_target(create_scene(index), (40 + index, 30, 120 + index, 70)).save(tmp_path / f"{index}.png")
        lines.append(json.dumps({"file": f"{index}.png", "faces": [{"box": [40 + index, 30, 80, 40]}]}))
    (tmp_path / "labels.jsonl").write_text("\n".join(lines))
    assert train("hog", tmp_path / "labels.jsonl", "--cost", 1, "-o", tmp_path / "m", *SHORT_RUN).exit_code == 0
    assert_detects_target(tmp_path / "m", (30, 40, 130, 90))


def test_second_run_reads_features_from_cache(directories, tmp_path, monkeypatch):
    assert train("hog", *directories, "--cell", 6, "-o", tmp_path / "a", *SHORT_RUN).exit_code == 0
    monkeypatch.delattr(samples, "extract_features")
    assert train("hog", *directories, "--cell", 6, "-o", tmp_path / "b", *SHORT_RUN).exit_code == 0
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_file_key_depends_on_content_and_not_on_modification_time(tmp_path):
    cache, file = Cache(tmp_path), tmp_path / "image.ppm"
    file.write_bytes(b"old")
    key = cache.with_file_key([file]).key
    os.utime(file, (0, 0))
    assert cache.with_file_key([file]).key == key
    file.write_bytes(b"new")
    assert cache.with_file_key([file]).key != key


def test_cache_entry_is_recomputed_if_key_changes_or_file_is_damaged(tmp_path):
    cache, counter = Cache(tmp_path), iter(range(9))
    get_entry = lambda key: int(cache.with_key(key).get_or_compute("s", lambda: [np.array(next(counter))])[0])  # noqa: E731
    assert [get_entry(1), get_entry(1), get_entry(2)] == [0, 0, 1]
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:40])
    assert get_entry(1) == 2


def test_invalid_input_reports_error_and_writes_nothing(directories, tmp_path):
    (existing := tmp_path / "existing").write_text("original")
    (empty := tmp_path / "empty").mkdir()
    for arguments, message in [
        (("hog", *directories, "-o", existing), "--overwrite"),
        (("hog", directories[0], "-o", tmp_path / "new"), "pass BACKGROUNDS"),
        (("sift", empty, directories[1], "-o", tmp_path / "new"), "no images"),
        (("alexnet", directories[0], "--trunk", "front", "-o", tmp_path / "new"), "no AlexNet backbone"),
    ]:
        result = train(*arguments)
        assert result.exit_code != 0 and message in result.output.splitlines()[-1]
    assert existing.read_text() == "original" and not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("command", "existing"), [("alexnet", "model"), ("hog", "model"), ("hog", "model.png"), ("sift", "model.png")]
)
def test_existing_output_is_rejected_before_training(directories, tmp_path, command, existing):
    (tmp_path / existing).write_text("original")
    result = train(command, *directories[: 1 if command == "alexnet" else 2], "-o", tmp_path / "model")
    assert result.exit_code != 0 and f"{existing} exists; pass --overwrite" in result.output
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {existing: "original"}


def test_overwrite_replaces_model_and_template_image(directories, tmp_path):
    for name in "model", "model.png":
        (tmp_path / name).write_text("original")
    assert train("hog", *directories, "--cell", 6, "-o", tmp_path / "model", "--overwrite", *SHORT_RUN).exit_code == 0
    assert modelfile.load(tmp_path / "model").settings["hog"]["cell_size"] == 6
    assert np.asarray(Image.open(tmp_path / "model.png")).shape == (576, 576)


def test_training_warns_of_images_without_label_file(tmp_path):
    for name in "images", "labels":
        (tmp_path / "data" / name).mkdir(parents=True)
    draw_target(create_scene(0), (40, 30, 120, 90)).save(tmp_path / "data/images/0.png")
    (tmp_path / "data/labels/0.txt").write_text("0 0.5 0.5 0.5 0.5")
    create_scene(1).save(tmp_path / "data/images/1.png")
    with pytest.warns(datasets.DatasetWarning, match="background"):
        result = train("hog", tmp_path / "data", "--cell", 6, "-o", tmp_path / "model", *SHORT_RUN)
    assert result.exit_code == 0, result.output


def test_rbf_svm_separates_nonlinear_classes():
    points = np.random.default_rng(0).normal(0, 0.5, (3000, 2)).astype(np.float32)
    labels = np.where(np.linalg.norm(points, axis=1) < 0.6, 1, -1)
    fitted = svm.fit_rbf(points[:2000], labels[:2000], c=2, gamma=6)
    assert (np.sign(fitted(points[2000:])) == labels[2000:]).mean() > 0.95


def test_alexnet_training_fits_templates_and_resumes(hopper, tmp_path, monkeypatch):
    monkeypatch.setattr(templates, "PAPER_SIZES", [(13, 10), (17, 14), (21, 16), (9, 20)])
    Image.fromarray(hopper).save(tmp_path / "hopper.jpg")
    Image.fromarray(data.coffee()).save(tmp_path / "coffee.jpg")
    lines = [{"file": "hopper.jpg", "faces": [{"box": [172, 108, 180, 222]}]}, {"file": "coffee.jpg", "faces": []}]
    (labels := tmp_path / "labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    short_run = (
        "--frames",
        200,
        "--least-positives",
        12,
        "--no-edge-windows",
        "--device",
        "cpu",
        "--cache",
        tmp_path / "c",
    )
    result = train("alexnet", labels, "-o", tmp_path / "a", *short_run)
    assert result.exit_code == 0, result.output
    sizes = {
        (template["height"], template["width"]) for template in modelfile.load(tmp_path / "a").settings["templates"]
    }
    assert (13, 10) in sizes and (9, 20) not in sizes  # no face has that shape
    assert (
        boxes.compute_iou(dffdm.Detector(tmp_path / "a").detect(hopper).boxes[0], np.array((172, 108, 352, 330))) > 0.5
    )

    monkeypatch.delattr(templates, "load_images")
    monkeypatch.setattr(templates, "train_template", lambda *_: pytest.fail("the template is not cached"))
    assert train("alexnet", labels, "-o", tmp_path / "b", *short_run).exit_code == 0
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_caffe_backbone_is_converted_only_once(tmp_path):
    rng, arrays = np.random.default_rng(0), {}
    for layer, shape in enumerate([(8, 3, 11, 11), (16, 4, 5, 5), (16, 16, 3, 3), (16, 8, 3, 3), (32, 8, 3, 3)], 1):
        arrays |= {f"conv{layer}_w": rng.normal(size=shape), f"conv{layer}_b": np.zeros(shape[0])}
    np.savez(tmp_path / "trunk.npz", **arrays)
    graph = backbones.load_backbone(tmp_path / "trunk.npz")
    assert graph.infer_shapes(640, 360)[-1] == (40, 23, 32)
    np.testing.assert_allclose(
        graph.operations[0].weight[:, 0], arrays["conv1_w"][:, 2] * backbones.CAFFE_INPUT_STD, 1e-5
    )
    modelfile.save(modelfile.Model("svm_templates", {}, {"trunk": graph}), tmp_path / "trained")
    assert np.array_equal(
        backbones.load_backbone(tmp_path / "trained").operations[0].weight, graph.operations[0].weight
    )
    np.savez(tmp_path / "other.npz", x=np.zeros(3))
    with pytest.raises(dffdm.ModelError, match="conv1_w"):
        backbones.load_backbone(tmp_path / "other.npz")
