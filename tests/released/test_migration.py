"""Models of formats 1 and 2 give the faces in faces.json, which come from the releases that wrote them.

The files here never change. `bank` and `postprocess_format_2` are synthetic; the others were shipped.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors

import dffdm
from dffdm import modelfile
from dffdm._geometry import boxes

DIRECTORY = Path(__file__).parent
CASES = json.loads((DIRECTORY / "faces.json").read_text())
TOLERANCES = {"score": 0.02, "landmarks": 2, "points": 2, "pose": 2, "eyes_open": 0.1, "mouth_open": 0.1}


def resave(name, directory):
    modelfile.save(modelfile.load(DIRECTORY / f"{name}.safetensors"), directory / name)
    return directory / name


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['model']} {case['scene']} {case['settings']}")
def test_old_model_gives_released_faces(case, request, tmp_path):
    settings = dict(case["settings"])
    if "details" in settings:
        settings["details"] = resave(settings["details"], tmp_path)
    for model in DIRECTORY / f"{case['model']}.safetensors", resave(case["model"], tmp_path):
        faces = dffdm.Detector(model, "cpu", **settings).detect(request.getfixturevalue(case["scene"]))
        assert len(faces) == len(case["faces"]) > 0
        for expected in case["faces"]:
            ious = boxes.compute_iou(faces.boxes, np.array(expected["box"]))
            actual = faces[int(ious.argmax())].to_dict()
            # CPUs round differently, and a quantized network amplifies that.
            assert ious.max() > 0.95
            for name in TOLERANCES.keys() & expected.keys():
                assert actual[name] == expected[name] or np.allclose(actual[name], expected[name], 0, TOLERANCES[name])


def test_old_postprocessing_and_pooling_keys_are_migrated(tmp_path):
    path = resave("postprocess_format_2", tmp_path)
    (output,) = dffdm.Network(modelfile.load(path).graphs["net"], "cpu")(np.float32([[[[1, 2], [3, 4]]]]))
    assert output.tolist() == [[2.5, 10, 15, 40]]
    with safetensors.safe_open(path, "numpy") as file:
        graph = json.loads(file.metadata()["dffdm"])["graphs"]["net"]
        assert file.keys() == ["graphs/net/postprocess/1"]
    assert graph["operations"][0]["ceil_mode"] and graph["operations"][0]["count_include_pad"]
    assert graph["postprocess"]["batch_size"] == 1


def test_format_2_cascade_gets_a_list_of_stages():
    model = modelfile.load(DIRECTORY / "front_format_2.safetensors")
    stages = [
        (stage["graph"], stage["input_size"], stage["min_score"]) for stage in model.settings["refinement_stages"]
    ]
    assert (model.kind, stages) == ("cascade", [("coarse_refinement", 40, 0.11), ("fine_refinement", 64, 0.32)])
