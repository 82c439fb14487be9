"""Runs `dffdm detect`, and reads its outputs."""

import csv
from pathlib import Path

from click.testing import CliRunner

from dffdm._cli import main


def detect(*arguments, status=0):
    result = CliRunner().invoke(main, ["detect", "--device=cpu", "--threads=1", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def read_files(directory):
    return {path.as_posix(): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def read_csv_names(path):
    return [row["file"] for row in csv.DictReader(Path(path).read_text("utf-8-sig").splitlines())]
