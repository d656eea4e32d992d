#!/usr/bin/env bash
# Installs into a temporary folder, and builds a program against that as its header comment says.
# usage: WITH_CUDA=true|false install.sh BUILD_FOLDER LIBRARY_FOLDER FIT_SINE_CPP
source "$(dirname "$0")/checks.sh"
libraries="$scratch/root$2"

succeeds meson install -C "$1" --no-rebuild --destdir "$scratch/root"
[[ $WITH_CUDA == false || -f $libraries/libtenon_cuda.so ]] || fail 'the CUDA plug-in is not beside the library'

cp "$3" "$scratch/fit_sine.cpp"
cd "$scratch"
# The package file names the configured prefix. Moving it to the staged one leaves all else as it was installed.
sed -i "s|^prefix=|prefix=$scratch/root|" "$libraries/pkgconfig/tenon.pc"
export PKG_CONFIG_PATH="$libraries/pkgconfig"
# shellcheck disable=SC2016 # The inner shell expands it.
succeeds bash -c 'c++ -std=c++20 -O2 fit_sine.cpp $(pkg-config --cflags --libs tenon)'

succeeds ldd a.out
prints "libtenon.* => $libraries/"
succeeds ./a.out
prints '^slope error '
