import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import dffdm
from dffdm._benchmark import runner, worker
from dffdm._cli import main
from dffdm._engine.cpu.backend import CpuBackend


def run_bench(*arguments):
    return CliRunner().invoke(main, ["bench", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def saved():
    return run_bench("--device", "cpu", "--seconds", 0, "--json", "--name", "a | <b>").stdout


def test_bench_reports_every_model_and_published_rows(saved):
    rows = json.loads(saved)["rows"]
    published = [row for row in rows if row["source"] == "published"]
    assert [row["frame_ms"] for row in published] == [36700, 31200, 28000, 11900, 10300, 5700, 1000]
    assert all(row["cpu_ms"] is None for row in published)
    measured = {row["model"]: row for row in rows if row["source"] == "measured"}
    assert measured.keys() == {"alexnet", "front", "hog", "sift", "ssd"}
    assert all(measured["alexnet"][f"{stage}_ms"] for stage in ("convolution", "pooling", "lrn", "svm", "nms"))
    assert measured["front"]["svm_ms"] is None
    assert all(row["cold_start_ms"] and row["peak_mb"] and row["cpu_ms"] for row in measured.values())


def test_published_rows_require_their_model():
    assert "published" not in run_bench("-m", "hog", "--device", "cpu", "--seconds", 0).stdout


def test_saved_rows_merge_into_table_and_chart(saved, tmp_path):
    (tmp_path / "a.json").write_text(saved)
    (tmp_path / "b.json").write_text(saved.replace("a | <b>", "phone $x^$"), "utf-16")  # as PowerShell redirects it
    table = run_bench(tmp_path / "a.json", tmp_path / "b.json", "--markdown", "--chart", tmp_path / "c.png").stdout
    assert [table.count(text) for text in ("Moto G", r"a \| \<b>", "phone $x^$")] == [1, 5, 5]
    assert Image.open(tmp_path / "c.png").width > 500


def test_existing_chart_is_refused_before_measuring(tmp_path, monkeypatch):
    (chart := tmp_path / "c.png").write_text("old")
    monkeypatch.delattr(runner, "list_jobs")
    result = run_bench("--chart", chart)
    assert result.exit_code == 1 and "--overwrite" in result.stderr
    assert chart.read_text() == "old"


def test_overwrite_replaces_chart(saved, tmp_path):
    (tmp_path / "a.json").write_text(saved)
    (chart := tmp_path / "c.png").write_text("old")
    assert run_bench(tmp_path / "a.json", "--chart", chart, "--overwrite").exit_code == 0
    assert Image.open(chart).format == "PNG"


@pytest.mark.parametrize("content", ["", "[]", '{"rows": [{"source": "measured"}]}'])
def test_invalid_json_error_names_file(content, tmp_path):
    (tmp_path / "a.json").write_text(content)
    result = run_bench(tmp_path / "a.json")
    assert result.exit_code == 1
    assert "a.json: not the output of dffdm bench" in result.stderr


def test_device_names_are_normalized_and_validated():
    assert [job[:2] for job in runner.list_jobs(["hog"], [" CPU", "cpu"])] == [("hog", "cpu")]
    assert "no device 'gpu'" in run_bench("--device", "gpu").stderr


@pytest.mark.opencl
def test_model_without_network_rejects_opencl():
    assert "only on the device cpu: hog" in run_bench("-m", "hog", "--device", "opencl").stderr


def test_synthetic_frame_contains_face():
    assert dffdm.Detector().detect(runner.draw_frame()).scores[0] > 0.8


def test_device_with_wrong_results_is_not_timed(monkeypatch):
    run_pixels = CpuBackend.run_pixels
    monkeypatch.setattr(CpuBackend, "run_pixels", lambda *arguments: [1.2 * y for y in run_pixels(*arguments)])
    with pytest.raises(dffdm.DeviceError, match="off the reference"):
        worker.measure_model("front", "cpu", 1, 0, np.asarray(runner.draw_frame()), 0)
