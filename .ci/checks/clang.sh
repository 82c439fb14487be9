# The native code as Clang builds it.
install_debian_packages clang
CC=clang CXX=clang++ build_into build/clang
PYTHONPATH=$PWD/build/clang pytest -n auto -m "not opencl" "${NATIVE_TESTS[@]}"
