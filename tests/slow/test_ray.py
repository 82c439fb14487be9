"""`dffdm detect --ray`, on a local cluster that listens on loopback and has usage statistics off."""

import json
import os
import subprocess
import sys

import pyarrow.parquet
import pytest
from PIL import Image

import dffdm

JOIN_CLUSTER = """
import os, socket, subprocess, sys
from dffdm._batch import ray_runner

proxy = os.environ.get("http_proxy")
with ray_runner.connect_cluster(ray_runner.LOCAL, 1) as ray, socket.create_server(("127.0.0.1", 0)) as server:
    assert os.environ.get("http_proxy") == proxy
    address = ray.get_runtime_context().gcs_address
    assert address.startswith("127.0.0.1:"), address

    @ray.remote
    def request(port):
        import requests
        try:
            requests.get(f"http://127.0.0.1:{port}", timeout=1)
        except requests.RequestException as error:
            return type(error).__name__

    assert ray.get(request.remote(server.getsockname()[1])) == "InvalidProxyURL"  # raised before any connection
    subprocess.run([sys.executable, "-m", "dffdm", *sys.argv[1:], "--ray", address], check=True)
"""


@pytest.fixture
def run_python(tmp_path, hopper):
    for name in ("a/me.jpg", "b/me.jpg"):
        (tmp_path / "photos" / name).parent.mkdir(parents=True)
        Image.fromarray(hopper).save(tmp_path / "photos" / name)
    Image.new("L", (80, 60)).save(tmp_path / "photos/wall.png")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # with this, Ray does not try to ask where it runs
    environment = os.environ | {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0"}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True, "timeout": 300}
    return lambda *arguments: subprocess.run([sys.executable, *arguments], **options)


def test_local_cluster_writes_parquet_with_row_for_unreadable_file(run_python, tmp_path):
    (tmp_path / "photos/bad.jpg").write_text("not an image")
    result = run_python(
        "-m", "dffdm", "detect", "--ray", "photos", "--threads", "2", "--device", "cpu", "--crop", "crops"
    )
    assert (result.returncode, result.stdout) == (1, ""), result.stderr

    bad, wall, first, second = pyarrow.parquet.read_table(tmp_path / "faces.parquet").to_pylist()
    assert bad["faces"] is None and "bad.jpg: not a" in bad["error"]
    assert (wall["width"], wall["faces"], wall["error"]) == (80, [], None)
    assert first["faces"] == second["faces"] == [dffdm.detect(first["file"], device="cpu")[0].to_dict()]
    assert len(list(tmp_path.glob("crops/*/me_face1.jpg"))) == 2


def test_detect_joins_cluster_by_address(run_python):
    result = run_python("-c", JOIN_CLUSTER, "detect", "photos", "--json", "--device", "cpu")
    assert result.returncode == 0, result.stderr
    assert [len(json.loads(line)["faces"]) for line in result.stdout.splitlines()] == [0, 1, 1]
