# An app that PyInstaller freezes with no options, from an environment that holds only what the app needs.
build_wheel
wheel=$(echo "$WHEEL_DIRECTORY"/*.whl)
python -m venv --clear --without-pip build/frozen
env -u PYTHONPATH pip --python build/frozen/bin/python install --quiet "$wheel[onnx,heic]" pyinstaller
PYINSTALLER=$PWD/build/frozen/bin/pyinstaller pytest tests/slow/test_frozen_app.py
