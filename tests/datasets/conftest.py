import pytest
from PIL import Image


@pytest.fixture
def write_labels(tmp_path):
    """Writes label files beside images/a.jpg and images/b.jpg, and returns their directory."""
    (tmp_path / "images").mkdir()
    for name in ("a.jpg", "b.jpg"):
        Image.new("RGB", (200, 100)).save(tmp_path / "images" / name)

    def write_labels(name, contents, encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(contents.encode(encoding))
        return tmp_path

    return write_labels
