from pathlib import Path

import pytest
from PIL import Image
from systems import move_cache, to_native_path


@pytest.fixture(scope="module")
def face_image(astronaut):
    return astronaut[:240, 64:384]


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path_factory, monkeypatch):
    move_cache(monkeypatch, tmp_path_factory.getbasetemp() / "cache")


@pytest.fixture
def portrait(hopper):
    return Image.fromarray(hopper[::3, ::3])


@pytest.fixture
def photos(tmp_path, monkeypatch, portrait):
    monkeypatch.chdir(tmp_path)
    move_cache(monkeypatch, tmp_path / ".cache")
    Path("photos").mkdir()
    for number in range(4):
        portrait.save(f"photos/{number}.png")
    return [to_native_path(f"photos/{number}.png") for number in range(4)]
