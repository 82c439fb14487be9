"""PYINSTALLER names the command, in an environment where dffdm is installed with its onnx and heic extras."""

import json
import os
import subprocess

import pillow_heif
import pytest
from PIL import Image
from synthetic_recognizers import write_recognizer

import dffdm

APP = """
import json
import dffdm

found = {name: dffdm.detect("me.jpg", model=name) for name in ("front", "ssd", "alexnet", "hog", "sift")}
found["heic"] = dffdm.detect("me.heic")
found["opencl"] = dffdm.Detector(device="opencl", photo=True).detect("me.jpg")
print(json.dumps({
    "boxes": {name: faces.boxes[0].tolist() for name, faces in found.items()},
    "pose": dffdm.detect("me.jpg", details=True).poses[0].tolist(),
    "vector": dffdm.Recognizer("model.onnx")("me.jpg", found["front"])[0].tolist(),
    "present": [tracker.update("me.jpg", n / 30).present for tracker in [dffdm.Tracker()] for n in range(20)],
}))
"""


def test_a_frozen_app_has_the_models_the_kernels_and_the_extras(tmp_path, monkeypatch, astronaut):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    Image.fromarray(astronaut).save("me.jpg", quality=95)
    pillow_heif.from_pillow(Image.fromarray(astronaut)).save("me.heic", quality=90)
    write_recognizer(tmp_path / "model.onnx")
    (tmp_path / "app.py").write_text(APP)
    subprocess.run([os.environ.get("PYINSTALLER", "pyinstaller"), "app.py"], check=True)

    frozen = json.loads(subprocess.check_output([tmp_path / "dist/app/app"]))
    for name, box in frozen["boxes"].items():
        model = "front" if name in ("heic", "opencl") else name
        assert box == pytest.approx(dffdm.detect("me.jpg", model=model).boxes[0], abs=3), name
    faces = dffdm.detect("me.jpg", details=True)
    assert frozen["pose"] == pytest.approx(faces.poses[0], abs=0.1)
    assert frozen["vector"] == pytest.approx(
        dffdm.Recognizer("model.onnx")("me.jpg", dffdm.detect("me.jpg"))[0], abs=1e-3
    )
    assert frozen["present"][-1]
