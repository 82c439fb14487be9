import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from dffdm import datasets
from dffdm.errors import OutputExistsError

TOOL = Path(__file__).parents[2] / "tools/render_front_camera.py"
pytestmark = pytest.mark.skipif(not TOOL.is_file(), reason="tools/ is not distributed")


def test_rendered_boxes_bound_the_warped_face(tmp_path):
    tool = runpy.run_path(str(TOOL))
    photo = Image.new("RGB", (1200, 1200))
    ImageDraw.Draw(photo).ellipse((540, 520, 659, 679), "white")
    photo.save(source := tmp_path / "a.png")
    (tmp_path / "labels.jsonl").write_text(json.dumps({"file": "a.png", "faces": [{"box": [540, 520, 120, 160]}]}))
    photos, split = datasets.read(tmp_path), tool["get_split"](source)
    assert not list(tool["render_frames"](photos, [], "dev" if split == "other" else "other"))

    frames = list(tool["render_frames"](photos, [], split, frames_per_slice=1, empty_count=0))
    tool["write_frames"](frames, tmp_path / "output")
    images = datasets.read(tmp_path / "output")
    assert [image.labels["slice"] for image in images] == ["full", "partial", "close", "dim", "tilt", "far"]
    for image in images:
        gray = image.pixels().mean(2)
        y, x = np.nonzero(gray > (gray.max() + gray.min()) / 2)
        np.testing.assert_allclose(image.boxes[0], [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=4)
    with pytest.raises(OutputExistsError):
        tool["write_frames"](frames, tmp_path / "output")
