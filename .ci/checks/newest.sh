# The README's test command on the newest Python, with PyTorch for the trainer's tests.
root=$PWD/build/newest-$NEWEST_PYTHON
install_conda_python "$root/python" linux-64 "$NEWEST_PYTHON"
"$root/python/bin/python" -m venv --clear "$root/env"
uv pip install --quiet --python "$root/env" torch
source "$root/env/bin/activate"
unset PYTHONPATH
pip install --quiet -e ".[test]"
pytest -n auto
