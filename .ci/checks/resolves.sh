# The build requirements and the extras are available as wheels on each platform, for the oldest and the newest Python.
python .ci/resolves.py "$PYTHON_VERSION" "$NEWEST_PYTHON"
