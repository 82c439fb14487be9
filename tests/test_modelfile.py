import copy
import json
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
from graphs import CASES
from hypothesis import given, settings
from hypothesis import strategies as st

import dffdm
from dffdm import modelfile
from dffdm._engine.reference import ReferenceBackend


@pytest.mark.parametrize("case", ["integer feature pyramid", "alexnet", "pool ceil"])
def test_save_and_load_round_trip(case, tmp_path):
    graph, x = CASES[case][0], np.random.default_rng(0).normal(size=(24, 40, 3)).astype(np.float32)
    model = modelfile.Model("any", {"a": [1, 2.5]}, {"net": graph}, {"bank/8x9": x[::2]}, {"data": "né"})
    modelfile.save(model, tmp_path / "m.safetensors")
    loaded = modelfile.load(tmp_path / "m.safetensors")
    assert (loaded.kind, loaded.settings, loaded.training) == (model.kind, model.settings, model.training)
    assert np.array_equal(loaded.tensors["bank/8x9"], x[::2])
    assert np.array_equal(*(ReferenceBackend(g).run(x)[0] for g in (graph, loaded.graphs["net"])))


def test_save_replaces_a_file_only_with_overwrite(tmp_path):
    modelfile.save(modelfile.Model("first", {}), path := tmp_path / "model")
    with pytest.raises(dffdm.OutputExistsError):
        modelfile.save(modelfile.Model("second", {}), path)
    assert modelfile.load(path).kind == "first"
    modelfile.save(modelfile.Model("second", {}), path, overwrite=True)
    assert modelfile.load(path).kind == "second"


def test_shipped_models_keep_to_their_sizes():
    sizes = {name: modelfile.locate_model(name).stat().st_size for name in modelfile.list_shipped_models()}
    assert sizes.keys() == {"alexnet", "front", "hog", "sift", "ssd"}
    assert sizes["front"] < 2e6
    assert max(sizes.values()) <= 1e7


def read_header_and_tensors(name):
    with safetensors.safe_open(modelfile.locate_model(name), "numpy") as file:
        header = json.loads(file.metadata()["dffdm"])
    assert header["format"] == modelfile.FORMAT_VERSION
    del header["checksum"]  # so that changed tensors reach the other checks
    return header, safetensors.numpy.load_file(modelfile.locate_model(name))


def write(path, header, tensors):
    safetensors.numpy.save_file(tensors, path, {"dffdm": json.dumps(header)})
    return path


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "damaged"),
        (b"\xff" * 64, "damaged"),
        (modelfile.locate_model("front").read_bytes()[:-100], "damaged"),
        (modelfile.locate_model("front").read_bytes()[:-4096] + bytes(4096), "checksum"),
        (safetensors.numpy.save({"a": np.zeros(1)}), "not a dffdm model"),
    ],
    ids=["empty", "noise", "truncated", "zeroed end", "foreign"],
)
def test_invalid_file_error_names_path_and_cause(content, cause, tmp_path):
    (tmp_path / "mine.safetensors").write_bytes(content)
    with pytest.raises(dffdm.ModelError, match=f"mine.safetensors: .*{cause}"):
        dffdm.Detector(tmp_path / "mine.safetensors")


def test_an_unknown_name_lists_the_shipped_models():
    with pytest.raises(dffdm.ModelError, match=r"frnot: .*front"):
        dffdm.Detector("frnot")


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    header, tensors = read_header_and_tensors("front")
    with pytest.raises(dffdm.ModelError, match="upgrade dffdm"):
        dffdm.Detector(write(tmp_path / "m", {**header, "format": modelfile.FORMAT_VERSION + 1}, tensors))


def test_oversized_file_is_rejected_before_reading(tmp_path):
    with (tmp_path / "m").open("wb") as file:
        file.truncate(modelfile.MAX_MODEL_BYTES + 1)
    with pytest.raises(dffdm.ModelError, match="limit"):
        dffdm.Detector(tmp_path / "m")


def iterate_locations(value):
    """Every (container, key) in a JSON value."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iterate_locations(value[key])


INVALID_VALUES = [None, -1, 0, 1, 3, 2**40, 0.5, float("nan"), "x", [], [0, 0], {}, True]


@pytest.mark.parametrize("name", modelfile.list_shipped_models())
def test_corrupt_model_is_rejected_or_gives_valid_faces(name, astronaut, tmp_path):
    original = read_header_and_tensors(name)

    @settings(max_examples=150 if name == "front" else 25)
    @given(st.integers(0, 2**32))
    def check(seed):
        rng, header, tensors = np.random.default_rng(seed), copy.deepcopy(original[0]), dict(original[1])
        if rng.random() < 0.25:
            key = rng.choice(list(tensors))
            good = np.atleast_1d(tensors[key])
            tensors[key] = [good[:-1], good.ravel(), good.astype(np.int64), np.full(good.shape, np.nan, "f4")][
                rng.integers(4)
            ]
        else:
            locations = list(iterate_locations(header["settings"] if rng.random() < 0.5 else header))
            container, key = locations[rng.integers(len(locations))]
            container[key] = INVALID_VALUES[rng.integers(len(INVALID_VALUES))]
        with suppress(dffdm.ModelError):
            faces = dffdm.Detector(write(tmp_path / "m", header, tensors), "cpu").detect(astronaut[:256:2, 100:356:2])
            assert ((faces.boxes >= 0) & (faces.boxes <= 128)).all()
            assert ((faces.scores >= 0) & (faces.scores <= 1)).all()

    check()
