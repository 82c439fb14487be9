# The workflow that builds wheels is well formed, and would build one for each platform and Python.
[ -d build/actionlint ] || micromamba create --yes --quiet --prefix "$PWD/build/actionlint" --channel conda-forge actionlint
build/actionlint/bin/actionlint .github/workflows/*.yml
pip install --quiet "$(grep -ohE 'cibuildwheel~=[0-9.]+' .github/workflows/*.yml)"
for target in linux:manylinux_x86_64 linux:manylinux_aarch64 macos:macosx_x86_64 macos:macosx_arm64 windows:win_amd64; do
  wheels=$(cibuildwheel --print-build-identifiers --platform "${target%:*}" --archs all)
  for python in "${PYTHON_VERSION/./}" "${NEWEST_PYTHON/./}"; do grep -x "cp$python-${target#*:}" <<<"$wheels"; done
done
