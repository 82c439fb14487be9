# The NEON code from GCC and from Clang, under QEMU. No `-n auto`: the workers would start outside the emulator.
# Debian's libraries for AArch64 are unpacked, not installed. Its Python is too old, so that is conda-forge's.
install_debian_packages qemu-user g++-aarch64-linux-gnu clang
root=$PWD/build/arm-root
install_conda_python "$root/python" linux-aarch64 "$PYTHON_VERSION"
if [ ! -d "$root/wheels" ]; then
  mkdir -p "$root"/apt/{lists,archives}/partial && touch "$root/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "APT::Sandbox::User=$(id -un)"
    -o "Dir::State=$root/apt" -o "Dir::State::status=$root/apt/status" -o "Dir::Cache=$root/apt")
  "${apt[@]}" update
  "${apt[@]}" install -y --download-only --no-install-recommends libstdc++6 libvlfeat1
  for package in "$root"/apt/archives/*.deb; do dpkg --extract "$package" "$root"; done
  uv pip install --quiet --target "$root/wheels" --python-platform aarch64-manylinux_2_36 --only-binary :all: \
    --compile-bytecode -r pyproject.toml --extra eval hypothesis pytest scikit-image scikit-learn
fi

build_with() {
  CC=$1 CXX=$1 LDCXXSHARED="$1 -shared" SETUPTOOLS_EXT_SUFFIX=.so \
    CXXFLAGS="-I$root/python/include/python$PYTHON_VERSION" build_into "$2"
}
run_tests_on() {
  env -u OPENBLAS_CORETYPE PYTHONPATH="$PWD/$2:$root/wheels" qemu-aarch64 -cpu "$1" -L "$root" \
    "$root/python/bin/python" -P -m pytest -m "not opencl" "${NATIVE_TESTS[@]}"
}
# The tests try each instruction set that there is, so a core with dot products covers both.
build_with "clang++ --target=aarch64-linux-gnu" build/arm-clang
run_tests_on cortex-a76 build/arm-clang
build_with aarch64-linux-gnu-g++ build/arm
run_tests_on cortex-a53 build/arm
run_tests_on cortex-a76 build/arm
