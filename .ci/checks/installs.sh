# The wheel, which is built from the sdist, in a clean environment and used from another directory.
build_wheel
directory=$TEMPORARY_DIRECTORY/installs
python -m venv --without-pip "$directory"
env -u PYTHONPATH pip --python "$directory/bin/python" install --quiet "$WHEEL_DIRECTORY"/*.whl
megabytes=$(du -s --block-size=1000000 "$directory" | cut -f1)
echo "The base install takes $megabytes MB."
[ "$megabytes" -lt 130 ]

cd "$directory"
python -c "from skimage import data, io; io.imsave('me.jpg', data.astronaut())"
for device in cpu opencl; do
  env -u PYTHONPATH bin/dffdm detect me.jpg --json --device $device | grep '"score":' >/dev/null
done
