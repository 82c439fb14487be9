# Sourced by the scripts beside it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export CI=true PIP_DISABLE_PIP_VERSION_CHECK=1
PYTHON_VERSION=$(<.python-version)

# Installs those of the named Debian packages that are missing.
install_debian_packages() {
  local sudo=
  dpkg --status "$@" >/dev/null 2>&1 && return
  [ "$(id -u)" = 0 ] || sudo=sudo
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# Builds the package into a directory, with the compiler and flags that the environment names.
build_into() {
  python setup.py --quiet build --build-lib "$1" --build-temp "$1.objects"
}

# Copies the files that Git tracks, which are all that an install from a Git URL has, into a directory.
copy_tracked_files() {
  mkdir -p "$1"
  git ls-files -z | tar --create --null --files-from - | tar --extract --directory "$1"
}

# Unpacks conda-forge's Python into a directory, unless it is there: install_conda_python DIRECTORY PLATFORM VERSION
install_conda_python() {
  compgen -G "$1/conda-meta/python-$3.*.json" >/dev/null && return
  rm -rf "$1"
  CONDA_OVERRIDE_OSX=13 micromamba create --no-pyc --yes --prefix "$1" --platform "$2" --channel conda-forge "python=$3" >/dev/null
}
