"""The native cascade against its reference, stage by stage. tests/export holds the ONNX version to the same."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import dffdm
from dffdm import modelfile
from dffdm._detection.cascade import tiles
from dffdm._detection.cascade.reference import ReferenceCascade
from dffdm._geometry import boxes

RELEASED_FRONTS = [Path(__file__).parents[1] / f"released/{name}.safetensors" for name in ("front", "front_format_2")]


def create_cascades(model, pixels, **settings):
    pipeline = dffdm.Detector(model, "cpu", **settings).pipeline
    key = pipeline.plan_options, *pixels.shape[1::-1]
    return pipeline.compiled.get_cascade(*key), ReferenceCascade(pipeline.compiled.create_plan(*key))


def as_fields(candidates):
    names = {"unclipped_boxes": "box", "scores": "score", "landmarks": "landmarks"}
    fields = {field: np.float32([getattr(face, name) for face in candidates]) for field, name in names.items()}
    return {name: field for name, field in fields.items() if field.size}


def assert_same(fields, candidates, pixels=0.01, score=1e-5):
    assert len(fields["scores"]) == len(candidates) > 0
    expected = as_fields(candidates)
    order = boxes.compute_iou(fields["unclipped_boxes"][:, None], expected["unclipped_boxes"]).argmax(1)
    for name, field in fields.items():
        np.testing.assert_allclose(field, expected[name][order], atol=score if name == "scores" else pixels)


@pytest.mark.parametrize("settings", [{}, {"min_face": 0.03}, {"threshold": 0.05}], ids=str)
@pytest.mark.parametrize("scene", ["crowd", "nested"])
@pytest.mark.parametrize("model", ["front", "ssd", *RELEASED_FRONTS], ids=["front", "ssd", "format 1", "format 2"])
def test_each_stage_matches_reference(model, scene, settings, request):
    pixels = request.getfixturevalue(scene)
    native, reference = create_cascades(model, pixels, **settings)
    assert_same(native.propose(pixels), candidates := reference.propose(pixels))
    chained = as_fields(candidates)
    refined = native.refine(pixels, chained)
    # Each stage gets the reference's input: one ULP of a crop's position can change a pixel, and so a network's output.
    loaded = modelfile.load(model)
    for stage in loaded.settings.get("refinement_stages", ()):
        single_stage = replace(loaded, settings=loaded.settings | {"refinement_stages": [stage]})
        native_stage, reference_stage = create_cascades(single_stage, pixels, **settings)
        actual, chained = native_stage.refine(pixels, as_fields(candidates)), native_stage.refine(pixels, chained)
        assert_same(actual, candidates := reference_stage.refine(pixels, candidates), pixels=1.5, score=0.02)
    assert all(np.array_equal(field, chained[name]) for name, field in refined.items())
    assert_same(native.suppress(as_fields(candidates)), reference.suppress(candidates))
    stages = native.suppress(native.refine(pixels, native.propose(pixels)))
    assert all(np.array_equal(field, stages[name]) for name, field in native.detect(pixels, None).items())


def test_lower_min_score_scale_refines_more_proposals(crowd):
    counts = []
    for scale in (1, 0.01):
        native, _ = create_cascades("front", crowd, min_score_scale=scale)
        proposals = native.propose(crowd)
        counts.append(np.sum(native.refine(crowd, proposals)["scores"] != proposals["scores"]))
    assert 0 < counts[0] < counts[1]


@pytest.mark.parametrize("score", [0.3, 0.992])
def test_weak_proposal_on_same_face_does_not_displace_better_one(astronaut, score):
    native, reference = create_cascades("front", astronaut)
    better = replace(reference.propose(astronaut)[0], score=score)
    expected = native.suppress(native.refine(astronaut, as_fields([better])))["unclipped_boxes"]
    for shift in np.random.default_rng(0).uniform(-15, 15, (20, 4)):
        weak = replace(better, box=better.box + shift, score=0.2)
        actual = native.suppress(native.refine(astronaut, as_fields([better, weak])))["unclipped_boxes"]
        assert np.array_equal(actual, expected)


@pytest.mark.parametrize("seed", range(20))
def test_nms_of_random_nested_boxes_matches_reference(seed, nested):
    native, reference = create_cascades("front", nested, threshold=0.2)
    rng, (template, *_) = np.random.default_rng(seed), reference.propose(nested)
    random_boxes = boxes.from_xywh(np.c_[rng.uniform(-100, 500, (60, 2)), rng.uniform(40, 400, (60, 1)).repeat(2, 1)])
    candidates = [replace(template, box=box, score=rng.random()) for box in random_boxes]
    assert_same(native.suppress(as_fields(candidates)), reference.suppress(candidates))


def test_containment_nms_applies_across_rotations(monkeypatch):
    detector = dffdm.Detector(rotations=True)
    results = iter([[[100, 100, 400, 400, 0.75]], [[200, 200, 260, 260, 0.95]], [], []])

    def detect_stub(_):
        return dffdm.Faces.from_scored_boxes(np.float32(next(results)).reshape(-1, 5), 500, 500)

    monkeypatch.setattr(detector.pipeline, "_detect_upright", detect_stub)
    assert detector.detect(np.zeros((500, 500, 3), np.uint8)).scores.tolist() == [0.75]


@pytest.mark.parametrize("horizontal", [True, False])
def test_tiles_detect_each_face_once(horizontal, crowd, monkeypatch):
    mosaic = np.tile(crowd, (1, 3, 1) if horizontal else (5, 1, 1))
    min_face = 45 / min(mosaic.shape[:2])
    untiled = dffdm.Detector(min_face=min_face).detect(mosaic)
    monkeypatch.setattr(tiles, "MAX_PIXELS", 100_000)
    monkeypatch.setattr(tiles, "TILE_SIZE", 256)
    native, reference = create_cascades("front", mosaic, min_face=min_face)
    assert len({tile.region for tile in reference.plan.proposal_passes}) > 2
    assert_same(native.propose(mosaic), reference.propose(mosaic))
    actual = native.detect(mosaic, None)["unclipped_boxes"]
    assert len(actual) == pytest.approx(len(untiled), rel=0.06)
    assert ((boxes.compute_iou(actual[:, None], untiled.unclipped_boxes[untiled.scores > 0.7]) > 0.5).sum(0) == 1).all()


def test_extra_field_survives_indexing_and_scaling(crowd):
    faces = dffdm.Detector().detect(crowd)
    faces.fields["mood"] = np.arange(len(faces))
    half = faces[1::2].transform(lambda points: points / 2, 640, 360)
    assert half.fields["mood"].tolist() == list(range(1, len(faces), 2))
    assert np.array_equal(half.landmarks * 2, faces.landmarks[1::2])
