#!/usr/bin/env bash
# What a backend's author does, with nothing but an installed Tenon whose prefix has moved.
# usage: test.sh BUILD_FOLDER LIBRARY_FOLDER PROGRAM_FOLDER TRAIN_MLP
example=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=../tests/checks.sh
source "$example/../tests/checks.sh"
# shellcheck source=../tests/small_data.sh
source "$example/../tests/small_data.sh"
train_mlp=$(realpath "$4")
cd "$scratch" || exit
unset LD_LIBRARY_PATH TENON_DEVICE TENON_TEST_SHARD

succeeds meson install -C "$1" --no-rebuild --destdir "$scratch/staged"
mv staged moved
libraries=$scratch/moved$2
PATH=$scratch/moved$3:$PATH

cp -r "$example" toy
succeeds env PKG_CONFIG_PATH="$libraries/pkgconfig" meson setup built toy --werror
succeeds meson compile -C built

export TENON_BACKEND_PATH=built
refuses "unknown device 'toy'.*libtenon_toy.so is neither.*relative folders are ignored" tenon-parity toy
refuses 'usage: tenon-parity' tenon-parity
export TENON_BACKEND_PATH=$scratch/built

echo 'Not a library.' >built/libtenon_notes.so
succeeds tenon-info
prints '^Tenon [0-9]+\.[0-9]+\.[0-9]+$'
prints '^  BLAS kernel: \w+'
prints '^  BLAS: OpenBLAS [0-9]'
prints '^  device cpu: '
prints '^backend cuda$'
prints '^  device toy:0: Toy matrix multiplier, 2.0 GiB free'
prints '^  toy driver: 1.0$'
prints '^  unavailable: the notes plug-in did not load: .*/libtenon_notes.so'
[[ $output != *'backend cudnn'* ]] || fail 'a part of the CUDA plug-in is listed as a backend'
succeeds env LD_DEBUG=files tenon-info
prints "calling init: $scratch/moved/.*libtenon\.so"
refuses 'usage: tenon-info' tenon-info --version

succeeds "$train_mlp" --data sound --epochs 5 --device toy
prints '^launches: [1-9][0-9]* on the device, [1-9][0-9]* elsewhere'
prints '^  relu x[0-9]+: it only multiplies matrices$'
ends_with 'test accuracy' '== 1'
refuses 'toy:0 cannot run it.*strict mode' env TENON_DEVICE=toy:0 "$train_mlp" --data sound --strict

# A quick part of the suite, with a case that reads the installed fixtures.
quick=(--run_test=products/linear:pytorch/promotion:buffers:profiler)
succeeds tenon-parity toy "${quick[@]}"
prints '^At least [1-9][0-9]* kernels ran on toy, and [1-9][0-9]* ops fell back'

# A backend that forgets the bias does not pass.
sed -i 's/has_addend_ ? addend/false ? addend/' toy/toy_backend.cpp
succeeds meson compile -C built
refuses 'error: in "products/linear/toy".*element [0-9]+ of .* is .*, not ' tenon-parity toy "${quick[@]}"
