import json
import sys
from dataclasses import replace
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import dffdm
from dffdm import datasets, modelfile
from dffdm._cli import main
from dffdm._detection.cascade import reference
from dffdm._detection.cascade.planning import DetectionNetwork
from dffdm._detection.cascade.settings import CascadeSettings
from dffdm._detection.landmarks.settings import LandmarkSettings
from dffdm._engine.operations import Conv, QuantizedConv
from dffdm._engine.reference import ReferenceBackend
from dffdm._geometry import boxes
from dffdm._image import resampling
from dffdm._image.resampling import Region
from dffdm._utils.settings import parse_settings
from dffdm.network import Network

torch = pytest.importorskip("torch")
pytest.importorskip("cv2")

from dffdm.training.cache import Cache  # noqa: E402
from dffdm.training.images import TrainingImage, load_images  # noqa: E402
from dffdm.training.networks import architectures, eyes, landmarks, loop, losses, mining, recipes, refinement  # noqa: E402
from dffdm.training.networks.job import Job  # noqa: E402
from dffdm.training.networks.module import GraphModule, find_heads  # noqa: E402
from dffdm.training.networks.mosaics import MosaicSampler  # noqa: E402
from dffdm.training.networks.sample_pool import SamplePool  # noqa: E402
from dffdm.training.networks.sampler import Batch  # noqa: E402

CPU = torch.device("cpu")
FACES = {"astronaut": (178, 62, 270, 178), "hopper": (172, 108, 352, 330)}
MINIMAL_RUN = ("--steps", "2", "--batch", "2", "--threads", "1")


@pytest.fixture(autouse=True)
def small_workloads(monkeypatch):
    monkeypatch.setattr(loop, "VALIDATION_BATCHES", 1)
    monkeypatch.setattr(loop, "MAX_VALIDATION_BATCH_SIZE", 2)
    monkeypatch.setattr(recipes, "CALIBRATION_BATCHES", 6)
    monkeypatch.setattr(recipes, "CALIBRATION_BATCH_SIZE", 4)
    monkeypatch.setattr(landmarks, "BIAS_BATCHES", 1)
    monkeypatch.setattr(mining, "MIN_RANDOM_NEGATIVES", 40)
    monkeypatch.setattr(refinement, "TEACHER_CALIBRATION_SAMPLES", 64)


@pytest.fixture(scope="module")
def portraits(tmp_path_factory, astronaut, hopper):
    """A minimal dataset: one flat directory, no landmarks, and no face-free image."""
    directory, lines = tmp_path_factory.mktemp("portraits"), []
    for (name, (x1, y1, x2, y2)), pixels in zip(FACES.items(), (astronaut, hopper), strict=True):
        Image.fromarray(pixels).save(directory / f"{name}.jpg")
        lines.append(json.dumps({"file": f"{name}.jpg", "faces": [{"box": [x1, y1, x2 - x1, y2 - y1]}]}))
    (directory / "labels.jsonl").write_text("\n".join(lines))
    return directory


@pytest.fixture(scope="module")
def mosaics(portraits):
    return MosaicSampler(SamplePool(load_images(datasets.read(portraits))), 128, 9, 170, [])


def load_settings(name="front"):
    return parse_settings(CascadeSettings, modelfile.load(name).settings)


def train(*arguments):
    return CliRunner().invoke(main, ["train", *map(str, arguments)])


@given(st.floats(0.3, 2), st.floats(-3, 3), st.integers(0, 1000))
def test_paste_transforms_labels_with_pixels(scale, roll, seed):
    y, x = np.mgrid[:128, :128] + 0.5
    blob = np.repeat(255 * np.exp(-((x - 70) ** 2 + (y - 60) ** 2) / 50)[..., None], 3, 2).round().astype(np.uint8)
    pyramid = [blob, blob.reshape(64, 2, 64, 2, 3).mean((1, 3)).round().astype(np.uint8)]
    center, no = np.float32([[70, 60]]), np.zeros(1, bool)
    image = TrainingImage(pyramid, None, center, np.float32([[20, 20]]), np.tile(center, (1, 5, 1)), no, no)
    frame = np.zeros((128, 128, 3), np.uint8)
    warped = image.paste(frame, (64, 64), (64, 64), scale, roll, Random(seed))
    drawn = [np.average(axis, weights=frame[..., 0]) for axis in (x, y)]
    np.testing.assert_allclose(warped.landmarks[0, 2], drawn, atol=0.1)
    np.testing.assert_allclose(warped.boxes[0].reshape(2, 2).mean(0), drawn, atol=0.1)


@pytest.mark.parametrize(
    "architecture", ["proposal_network", "coarse_refinement_network", "fine_refinement_network", "ssd", "alexnet"]
)
def test_exported_graph_matches_pytorch(architecture):
    network = GraphModule(getattr(architectures, f"build_{architecture}")(0), batch_norm=True)
    x = torch.randn(3, 3, 40, 72, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        network(x * 3 + 1)  # moves batch norm's statistics
        expected_outputs = network.eval()(x)
    for actual, expected in zip(Network(network.export(), "reference")(x.numpy()), expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected.numpy(), atol=1e-4)


@pytest.mark.parametrize("name", ["front", "ssd"])
def test_standardization_and_decoding_match_reference(name, crowd):
    model = modelfile.load(name)
    network, pixels = GraphModule(model.graphs["proposal"]), resampling.resize(crowd, 192, 104)
    settings = load_settings(name)
    backend = ReferenceBackend(network.export())
    proposer = DetectionNetwork(backend, 192, 104, settings.levels, name == "front", settings.refine_landmarks)
    candidates = reference.run_network(proposer, pixels, Region(0, 0, 192, 104), 0.2)
    expected_outputs = sorted(candidates, key=lambda each: -each.score)
    with torch.no_grad():
        raw, anchors = losses.flatten_levels(
            network(Batch.from_samples(pixels[None], [np.empty((0, 1))]).inputs), proposer.levels
        )
    best = raw[0, :, 0].argsort(descending=True)[: len(expected_outputs)]
    actual, points = anchors.decode(raw[0, best], best)
    if proposer.refine_landmarks:
        points = losses.refine_landmarks(raw, anchors, torch.zeros_like(best), points)
    assert len(expected_outputs) > 10
    np.testing.assert_allclose(raw[0, best, 0].sigmoid(), [each.score for each in expected_outputs], atol=1e-4)
    np.testing.assert_allclose(actual, [each.box for each in expected_outputs], atol=0.01)
    np.testing.assert_allclose(points, [each.landmarks for each in expected_outputs], atol=0.01)


def make_stage(mosaics, compute_losses, steps):
    return loop.Stage(
        "proposal",
        architectures.build_proposal_network(0),
        compute_losses,
        loop.Schedule(steps, 8, 6e-3, True),
        mosaics,
        mosaics,
    )


def test_training_from_scratch_lowers_loss(mosaics, tmp_path):
    compute_losses, batch = losses.DetectionLoss(load_settings().levels), mosaics.sample_batch(48, "unseen")
    stage = make_stage(mosaics, compute_losses, 60)
    graph, _ = loop.train_network(stage, loop.Environment(Cache(tmp_path), 0, CPU))
    before, after = (sum(compute_losses(GraphModule(each), batch).values()) for each in (stage.graph, graph))
    assert after < 0.85 * before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("system", sorted({sys.platform, "win32"}))
def test_workers_draw_the_same_batches(mosaics, tmp_path, monkeypatch, system):
    monkeypatch.setattr(loop, "sys", SimpleNamespace(platform=system))
    stage, environment = make_stage(mosaics, None, 6), loop.Environment(Cache(tmp_path), 0, CPU)
    alone, shared = (
        list(loop._load_batches(stage, replace(environment, worker_count=count), range(6))) for count in (0, 2)
    )
    assert len(alone) == 6
    torch.testing.assert_close(shared, alone, rtol=0, atol=0, equal_nan=True)


def test_stopping_and_resuming_gives_the_same_weights(mosaics, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    compute_losses, steps = losses.DetectionLoss(load_settings().levels), []

    def interrupt_once(network, batch):
        steps.extend([batch] * network.training)
        if len(steps) == 3 and network.training:
            raise KeyboardInterrupt
        return compute_losses(network, batch)

    environment = loop.Environment(Cache(tmp_path / "stopped"), 0, CPU)
    with pytest.raises(KeyboardInterrupt):
        loop.train_network(make_stage(mosaics, interrupt_once, 4), environment)
    resumed, _ = loop.train_network(make_stage(mosaics, interrupt_once, 4), environment)
    straight, _ = loop.train_network(
        make_stage(mosaics, compute_losses, 4), replace(environment, cache=Cache(tmp_path / "straight"))
    )
    assert len(steps) == 5
    for a, b in zip(resumed.operations, straight.operations, strict=True):
        if isinstance(a, Conv):
            np.testing.assert_array_equal(a.weight, b.weight)


def test_fine_tuning_keeps_the_face_and_its_landmarks(portraits, hopper, tmp_path):
    out = tmp_path / "mine.safetensors"
    result = train("front", portraits, "--from", "front", "-o", out, "--steps", 10, "--batch", 8, "--threads", 1)
    assert result.exit_code == 0 and "validation loss" in result.output
    assert list(tmp_path.iterdir()) == [out]
    before, after = (dffdm.Detector(model).detect(hopper) for model in ("front", out))
    assert len(after) == 1 and boxes.compute_iou(before.boxes, after.boxes) > 0.85
    np.testing.assert_allclose(after.landmarks, before.landmarks, atol=8)
    for graph in modelfile.load(out).graphs.values():
        plain = {n for n, op in enumerate(graph.operations, 1) if type(op) is Conv and op.groups == 1}
        assert plain == find_heads(graph) and any(isinstance(op, QuantizedConv) for op in graph.operations)


@pytest.mark.parametrize(("name", "has_landmarks"), [("front", True), ("front", False), ("ssd", True)])
def test_only_front_gives_landmarks_and_only_if_it_saw_some(name, has_landmarks, portraits, hopper, tmp_path):
    face = {"box": [172, 108, 180, 222], "landmarks": [[230, 200]] * 5 if has_landmarks else None}
    (labels := tmp_path / "labels.jsonl").write_text(
        json.dumps({"file": str(portraits / "hopper.jpg"), "faces": [face]})
    )
    assert train(name, labels, "-o", tmp_path / "m", *MINIMAL_RUN).exit_code == 0
    faces = dffdm.Detector(tmp_path / "m", threshold=0.005).detect(hopper)
    assert (faces.landmarks is not None) == (has_landmarks and name == "front")


@pytest.mark.parametrize("keys", [("points", "pose", "eyes_open"), ("pose",)], ids=" ".join)
def test_details_can_be_tuned_from_points_or_poses(keys, portraits, hopper, tmp_path):
    before = dffdm.detect(hopper, details=True)[0]
    face = {"box": [172, 108, 180, 222]} | {key: before.to_dict()[key] for key in keys}
    (labels := tmp_path / "labels.jsonl").write_text(
        json.dumps({"file": str(portraits / "hopper.jpg"), "faces": [face]})
    )
    assert train("details", labels, "-o", tmp_path / "tuned", "--from", "details", *MINIMAL_RUN).exit_code == 0
    after = dffdm.detect(hopper, details=tmp_path / "tuned")[0]
    assert 0 < np.abs(after.points - before.points).mean() < 3
    assert train("details", labels, "-o", tmp_path / "from_scratch", *MINIMAL_RUN).exit_code == 0
    assert dffdm.detect(hopper, details=tmp_path / "from_scratch").points.shape == (1, 68, 2)


def write_detail_labels(directory, pixels, **overrides):
    Image.fromarray(pixels).save(directory / "a.png")
    estimated = dffdm.detect(pixels, details=True)[0].to_dict()
    face = {key: estimated[key] for key in ("points", "eyes_open", "irises", "eye_gaze", "blendshapes")}
    face |= {"box": [172, 108, 180, 222], **overrides}
    (directory / "labels.jsonl").write_text(json.dumps({"file": "a.png", "faces": [face]}))
    return directory / "labels.jsonl"


def test_only_blendshapes_learns_disabled_shape_and_freezes_landmarks(hopper, tmp_path):
    labels = write_detail_labels(tmp_path, hopper, blendshapes={"cheekPuff": 0.9})
    options = "--only", "blendshapes", "--steps", "40", "--batch", "8", "--rate", "0.02", "--threads", "1"
    assert train("details", labels, "-o", tmp_path / "tuned", "--from", "details", *options).exit_code == 0
    before, after = (dffdm.detect(hopper, details=model)[0] for model in (True, tmp_path / "tuned"))
    assert before.blendshapes["cheekPuff"] == after.blendshapes["tongueOut"] == 0
    assert after.blendshapes["cheekPuff"] > 0.5
    for name in ("points", "pose", "irises", "eyes_open"):
        np.testing.assert_array_equal(getattr(after, name), getattr(before, name))


def test_old_model_gains_only_networks_that_have_labels(hopper, tmp_path):
    old_model = Path(__file__).parents[1] / "released/details_format_2.safetensors"
    arguments = write_detail_labels(tmp_path, hopper, blendshapes=None), "--from", old_model, *MINIMAL_RUN
    assert train("details", *arguments, "-o", tmp_path / "tuned").exit_code == 0
    faces = dffdm.detect(hopper, details=tmp_path / "tuned")
    assert faces.blendshapes is None and faces.irises.shape == (1, 2, 2)
    with pytest.raises(dffdm.DataError, match="no face has a label for --only blendshapes"):
        recipes.train_details(Job(datasets.read(tmp_path), tmp_path / "x", False, old_model, ["blendshapes"]))


def test_eye_sampler_targets_match_shipped_model(hopper, tmp_path):
    images = load_images(datasets.read(write_detail_labels(tmp_path, np.array(Image.fromarray(hopper).rotate(20)))))
    model = modelfile.load("details")
    sampler = eyes.EyeSampler(SamplePool(images), parse_settings(LandmarkSettings, model.settings))
    terms = eyes.compute_losses(GraphModule(model.graphs["eyes"]), sampler.sample_batch(64, "any"))
    assert terms["iris"] < 0.4 and terms["gaze"] < 0.4


def test_landmark_sampler_targets_match_shipped_model(portraits, astronaut, tmp_path):
    Image.fromarray(astronaut).rotate(20).save(tmp_path / "a.png")
    read = dffdm.detect(tmp_path / "a.png", details=True)[0].to_dict()
    face = {"box": [150, 80, 100, 110]} | {key: read[key] for key in ("points", "pose")}
    (tmp_path / "labels.jsonl").write_text(json.dumps({"file": "a.png", "faces": [face]}))
    samples = landmarks.LandmarkSampler(
        SamplePool(load_images(datasets.read(tmp_path))),
        parse_settings(LandmarkSettings, modelfile.load("details").settings),
    )
    terms = landmarks.compute_losses(
        GraphModule(modelfile.load("details").graphs["landmarks"]), samples.sample_batch(48, "any")
    )
    assert terms["points"] < 0.2 and terms["pose"] < 0.1


def test_backbone_is_saved_with_its_head_and_can_be_fine_tuned(portraits, tmp_path):
    assert train("trunk", portraits, "-o", tmp_path / "a", *MINIMAL_RUN).exit_code == 0
    assert train("trunk", portraits, "-o", tmp_path / "b", "--from", tmp_path / "a", *MINIMAL_RUN).exit_code == 0
    model = modelfile.load(tmp_path / "b")
    assert model.graphs["trunk"].infer_shapes(360, 640)[-1] == (23, 40, 256)
    assert model.tensors["head"].shape == (28, 256)


@given(st.integers(1, 40), st.floats(0, 0.5), st.integers(0, 9))
def test_split_keeps_every_image_and_leaves_training_faces(portraits, count, fraction, seed):
    annotation = datasets.read(portraits)[0]
    annotations = [replace(annotation, ignore=np.array([n % 3 > 0])) for n in range(count)]
    training, validation = Job(annotations, portraits, validation_fraction=fraction, seed=seed).split_dataset()
    assert sorted(map(id, training + validation)) == sorted(map(id, annotations))
    assert any(len(each.faces) for each in training)


def test_bad_arguments_give_one_line_error_and_change_no_file(portraits, tmp_path):
    (existing := tmp_path / "existing").write_text("mine")
    (no_faces := tmp_path / "no_faces.jsonl").write_text(
        json.dumps({"file": str(portraits / "hopper.jpg"), "faces": []})
    )
    out = ("-o", tmp_path / "new")
    for arguments, words in [
        (("front", portraits, "-o", existing), "--overwrite"),
        (("trunk", portraits, "--from", "front", *out), "of kind trunk"),
        (("front", portraits, "--from", existing, *out), "not a dffdm model"),
        (("details", portraits, *out), "has `points`, a `pose`"),
        (("front", no_faces, *out), "no face"),
    ]:
        result = train(*arguments)
        assert result.exit_code != 0 and words in result.output.splitlines()[-1]
    assert sorted(tmp_path.iterdir()) == [existing, no_faces] and existing.read_text() == "mine"


@pytest.fixture
def crops(tmp_path, astronaut, hopper):
    """A sampler over the two portraits, labelled by the shipped model, and that model's last refinement stage."""
    lines = []
    for name, pixels in (("astronaut", astronaut), ("hopper", hopper)):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
        face = dffdm.detect(pixels)[0]
        labels = {"box": boxes.to_xywh(face.box).tolist(), "landmarks": face.landmarks.tolist()}
        lines.append(json.dumps({"file": f"{name}.png", "faces": [labels]}))
    (tmp_path / "labels.jsonl").write_text("\n".join(lines))
    patches = mining.mine_patches(datasets.read(tmp_path), [dffdm.Detector(threshold=0.1)], 80, tmp_path / "patches")
    return refinement.CropSampler(patches, load_settings().refinement_stages[0], CPU)


def test_crop_targets_match_shipped_refinement_network(crops):
    stage = crops.stage = load_settings().refinement_stages[-1]
    batch = crops.sample_batch(64, "any")
    with torch.no_grad():
        network = GraphModule(modelfile.load("front").graphs["fine_refinement"])
        logits, predicted_boxes, predicted_landmarks = refinement.predict_subject(network, stage, batch.inputs)
    is_face = batch.is_face > 0
    assert is_face.tolist() == [True, False] * 32
    assert logits[is_face].median() > 0 > logits[~is_face].quantile(0.9)
    assert losses.compute_iou(predicted_boxes, batch.boxes)[is_face].median() > 0.8
    assert (predicted_landmarks - batch.landmarks)[is_face].norm(dim=2).median() < 2


def test_teacher_softens_targets_except_in_face_free_images(crops):
    teacher = recipes._make_teacher(modelfile.load("front"), crops)
    batch = crops.sample_batch(32, "any")
    batch = batch._replace(is_face=torch.zeros(32), is_face_free=(torch.arange(32) < 16).float())
    targets = teacher.compute_targets(batch, student_scores=torch.full((32,), 0.5))
    assert not targets[:16].any()
    assert targets[16::2].median() > 0.4 and targets[17::2].median() < 0.1


def test_teacher_is_not_run_on_samples_that_the_student_classifies_correctly(crops):
    teacher = recipes._make_teacher(modelfile.load("front"), crops)
    teacher.forward = lambda _: pytest.fail("the teacher ran")
    batch = crops.sample_batch(32, "any")
    assert torch.equal(teacher.compute_targets(batch, student_scores=batch.is_face), batch.is_face)


@pytest.mark.parametrize("scale", [0.1, 1, 10])
def test_ranking_error_counts_misranked_pairs_at_any_scale(scale):
    logits, is_face = torch.tensor([3.0, -1, 0, -2]), torch.tensor([True, True, False, False])
    assert refinement.compute_ranking_error(scale * logits, is_face) == 0.25


def test_difficult_patches_are_sampled_more_often(crops):
    faces = crops.labels["is_face"].nonzero()[:, 0]
    for _ in range(8):
        crops.update_difficulties(faces, torch.tensor([1.0, 0.0]))
    indices = crops.sample_batch(400, "any").indices
    assert (indices == faces[0]).sum() > 4 * (indices == faces[1]).sum() > 0


def test_only_trains_the_named_network_with_a_teacher(portraits, tmp_path):
    (output := tmp_path / "model").write_text("old")
    arguments = "--from", "front", "--only", "coarse_refinement", "--teacher", "front", "--overwrite"
    assert train("front", portraits, "-o", output, *arguments, *MINIMAL_RUN).exit_code == 0
    before, after = modelfile.load("front").graphs, modelfile.load(output).graphs
    changed = [name for name in before if not np.array_equal(*(g[name].operations[0].bias for g in (before, after)))]
    assert changed == ["coarse_refinement"]
