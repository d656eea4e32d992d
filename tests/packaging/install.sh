#!/usr/bin/env bash
# Installs, moves the prefix, and builds and runs a consumer of it with each tool that is named.
# usage: WITH_CUDA=true|false [CMAKE=PATH] [CLANG=PATH] [NVCC=PATH] install.sh BUILD_FOLDER LIBRARY_FOLDER
source "$(dirname "$0")/consumers.sh"
libraries=$scratch/moved$2
warnings=(-Wall -Wextra -Wpedantic -Werror)

installed_consumer_works() {
  consumer_works "$1" "$libraries"
  [[ $WITH_CUDA == false ]] || loaded "$libraries" libtenon_cuda.so
}

succeeds meson install -C "$1" --no-rebuild --destdir "$scratch/staged"
mv staged moved

succeeds env PKG_CONFIG_PATH="$libraries/pkgconfig" pkg-config --cflags --libs tenon
read -ra flags <<<"$output"

cp "$source_folder/examples/fit_sine.cpp" .
succeeds c++ -std=c++20 -O2 "${warnings[@]}" fit_sine.cpp "${flags[@]}" -o fit_sine
succeeds env LD_DEBUG=files ./fit_sine
prints '^slope error '
loaded "$libraries" libtenon.so
[[ $WITH_CUDA == false ]] || loaded "$libraries" libtenon_cuda.so

if [[ -v CMAKE ]]; then
  succeeds "$CMAKE" -S consumer -B by_cmake -G Ninja -Werror=dev -DCMAKE_PREFIX_PATH="$libraries/cmake"
  succeeds "$CMAKE" --build by_cmake
  installed_consumer_works by_cmake/consumer
fi

if [[ -v CLANG ]]; then
  succeeds "$CLANG" -std=c++20 "${warnings[@]}" consumer/main.cpp "${flags[@]}" -o by_clang
  installed_consumer_works ./by_clang
fi

if [[ -v NVCC ]]; then
  cp consumer/main.cpp main.cu
  succeeds "$NVCC" -std=c++20 -forward-unknown-to-host-compiler -Werror all-warnings -Xcompiler -Wall,-Wextra main.cu "${flags[@]}" \
    -o by_nvcc
  installed_consumer_works ./by_nvcc
fi
