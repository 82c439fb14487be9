# The oldest versions that pyproject.toml allows on any system, of the libraries whose minimum version is older than their latest release.
get_oldest_version() { grep -oE "\"$1>=[0-9.]+" pyproject.toml | sort -V | head -1 | tr -d '"' | sed 's/>=/~=/; s/$/.0/'; }
python -m venv --clear --without-pip build/floors
uv pip install --quiet --python build/floors --compile-bytecode -r pyproject.toml --extra test \
  --overrides <(for name in numpy opencv-python-headless; do get_oldest_version $name; done)
PYTHONPATH=$PWD build/floors/bin/python -m pytest -n auto -m "not opencl" \
  tests/image tests/cli/test_detect_{outputs,resume}.py tests/test_{detector,hiding}.py \
  tests/cli/test_track_*.py tests/video/test_{cameras,hiding_in_video}.py tests/training/test_window_training.py
