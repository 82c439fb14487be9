# The README's two installs and the tests, by Python for Windows under Wine. Zig's first run takes minutes longer.
install_debian_packages wine wine64
pip install --quiet "$ZIGLANG"
root=$PWD/build/windows
copy="$root/a copy é"
export WINEPREFIX=$root/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml,winedbg.exe= WINEPATH=Z:$root/python/Library/bin
export LINUX_WINEPREFIX=$WINEPREFIX LINUX_ZIG=$(python -c 'import ziglang; print(ziglang.__path__[0])')/zig
export KMP_AFFINITY=disabled  # or PyTorch asks what Wine cannot answer
unset PYTHONPATH PYTHONPYCACHEPREFIX PYTHONDONTWRITEBYTECODE

[ -d "$WINEPREFIX" ] || { mkdir -p "$root" && wine winecfg -v win10; }
install_conda_python "$root/python" win-64 "$PYTHON_VERSION"
rm -rf "$root/python/lib"  # Linux's pip, which would shadow Lib
rm -f "$root/python/DLLs/_wmi.pyd"  # it crashes Wine 8, and the module `platform` can do without
"$LINUX_ZIG" cc -target x86_64-windows-gnu -shared -s .ci/wine/bcryptprimitives.c -ladvapi32 -o "$root/python/bcryptprimitives.dll"
# Wine 8 lacks CopyFile2, and shutil can do without.
printf '%s\n' "Z:$root/packages" 'import _winapi; vars(_winapi).pop("CopyFile2", None)' >"$root/python/Lib/site-packages/packages.pth"
uv pip install --quiet --target "$root/packages" --python-platform x86_64-pc-windows-msvc \
  --only-binary :all: -r pyproject.toml --extra test --extra train Cython pip pybind11 setuptools
# NumPy needs Microsoft's C library. Wine's C++ library overwrites that one's streams, so it is Microsoft's too.
run_in_wine() { WINEDLLOVERRIDES+=";ucrtbase,msvcp140,vcruntime140,vcruntime140_1,concrt140=n,b" wine "$@" </dev/null 2>&1 | cat; }
install=("$root/python/python.exe" -m pip install --quiet --no-index --no-deps --no-build-isolation)

mkdir -p "$copy"
find "$copy" -mindepth 1 -maxdepth 1 ! -name build -exec rm -r {} +
rm -rf "$copy"/build/lib.*
copy_tracked_files "$copy"
python -c "from skimage import data, io; io.imsave('$root/me é.jpg', data.astronaut())"

cd "$copy"
PYTHONPATH=Z:$copy/.ci/wine run_in_wine "${install[@]}" .
for model in front ssd alexnet hog sift; do
  (cd "$root" && run_in_wine python/Scripts/dffdm.exe detect "me *.jpg" --model $model --json | grep '"score"')
done
PYTHONPATH=Z:$copy/.ci/wine run_in_wine "${install[@]}" --editable .
run_in_wine "$root/python/python.exe" -m pytest -m "not opencl"
