#!/usr/bin/env bash
# Installs, moves the prefix, and builds and runs a consumer of it with each tool that is named.
# usage: WITH_CUDA=true|false WITH_MPI=true|false [CMAKE=PATH] [CLANG=PATH] [NVCC=PATH] [FC=PATH] \
#   install.sh BUILD_FOLDER LIBRARY_FOLDER
source "$(dirname "$0")/consumers.sh"
libraries=$scratch/moved$2
warnings=(-Wall -Wextra -Wpedantic -Werror)

installed_consumer_works() {
  consumer_works "$1" "$libraries"
  [[ $WITH_CUDA == false ]] || loaded "$libraries" libtenon_cuda.so
}

host_works() {
  succeeds env LD_DEBUG=files "$1"
  prints '^the loss fell$'
  loaded "$libraries" libtenon.so
}

# build_with_cmake SOURCE BUILD [OPTION...]
build_with_cmake() {
  succeeds "$CMAKE" -S "$1" -B "$2" -G Ninja -Werror=dev -DCMAKE_PREFIX_PATH="$libraries/cmake" "${@:3}"
  succeeds "$CMAKE" --build "$2"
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

cp "$source_folder"/tests/fixtures/hosts/* .
succeeds cc -std=c99 "${warnings[@]}" consumer/c/main.c "${flags[@]}" -o in_c
host_works ./in_c

if [[ -v FC ]]; then
  succeeds env PKG_CONFIG_PATH="$libraries/pkgconfig" pkg-config --cflags --libs tenon-fortran
  read -ra fortran_flags <<<"$output"
  succeeds "$FC" consumer/fortran/main.f90 "${fortran_flags[@]}" -o in_fortran
  host_works ./in_fortran
fi

if [[ -v CMAKE ]]; then
  build_with_cmake consumer by_cmake -DWITH_MPI="$WITH_MPI"
  installed_consumer_works by_cmake/consumer
  succeeds by_cmake/exported closure.pt2 closure_results.pt
  if [[ $WITH_MPI == true ]]; then
    succeeds "$source_folder/tests/distributed/on_ranks.sh" 2 by_cmake/ranks
    prints '^2 ranks sum to 3$'
  fi
  build_with_cmake consumer/c c_by_cmake
  host_works c_by_cmake/consumer
  if [[ -v FC ]]; then
    build_with_cmake consumer/fortran fortran_by_cmake
    host_works fortran_by_cmake/consumer
  fi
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
