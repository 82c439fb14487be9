# An x86 CPU without AVX, under QEMU. No `-n auto`: the workers would run outside the emulator.
install_debian_packages qemu-user
env -u OPENBLAS_CORETYPE qemu-x86_64 -cpu Nehalem "$(command -v python)" -m pytest -m "not opencl" "${NATIVE_TESTS[@]}"
