# shellcheck shell=bash
# Shared by demo, test and .ci/run, which source it.

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# install_packages PACKAGE...: asks for root only if one of them is missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt-get here, so this assumes that the equivalents of these are installed: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

# All but the CUDA toolkit, which is optional: the plug-in is built if Meson finds one.
install_dependencies() {
  install_packages g++ meson ninja-build pkg-config libopenblas-dev libfmt-dev libmsgsl-dev zlib1g-dev libzip-dev \
    libboost-test-dev libcxxopts-dev libdlpack-dev nlohmann-json3-dev libpcre2-dev dataset-fashion-mnist
  fetch_cudnn_frontend
}

# With what the tests of packaging, MPI, Fortran and LAMMPS use.
install_test_dependencies() {
  install_dependencies
  install_packages clang cmake git libopenmpi-dev openmpi-bin libeigen3-dev libopenblas0-openmp gfortran liblammps-dev
}

# A cross compiler for aarch64, the libraries for that, and an emulator.
install_arm_dependencies() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  dpkg --print-foreign-architectures | grep -qx arm64 || "${as_root[@]}" dpkg --add-architecture arm64
  install_packages g++-aarch64-linux-gnu qemu-user {libopenblas,libfmt,zlib1g,libzip,libboost-test}-dev:arm64
}

# Where cuDNN is installed, Tenon needs NVIDIA's header-only frontend for it, which comes only as a Python wheel.
fetch_cudnn_frontend() {
  local folder=$root/.cache/cudnn-frontend
  [[ ! -d $folder/include && $(PATH=$PATH:/sbin ldconfig -p) == *libcudnn.so.9* ]] || return 0
  install_packages python3-pip
  python3 -m pip install --quiet --disable-pip-version-check --no-deps --target "$folder" nvidia-cudnn-frontend==1.18.0 ||
    echo "Building without cuDNN, so convolutions and attention in half types will be slower." >&2
}

# configure FOLDER MESON_OPTION...: a folder that is already configured keeps its options.
configure() {
  [[ -f $1/build.ninja ]] || meson setup "$1" "$root" "${@:2}"
}
