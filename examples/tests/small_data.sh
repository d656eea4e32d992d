# shellcheck shell=bash
# Source it after checks.sh: it makes $scratch/sound, a data set in Fashion-MNIST's form that a few steps can learn.
: "${scratch:?}"

bytes() {
  printf '%b' "$(printf '\\%04o' "$@")"
}

# header ELEMENT_CODE SIZE...
header() {
  bytes 0 0 "$1" $(($# - 1))
  for size in "${@:2}"; do bytes 0 0 $((size / 256)) $((size % 256)); done
}

zeros() {
  head -c "$1" /dev/zero
}

# make_part NAME TENS: that many images of each class. Class c is a bright band at the c-th of ten heights.
make_part() {
  header 8 $((10 * $2)) 28 28 >"$scratch/sound/$1-images-idx3-ubyte"
  header 8 $((10 * $2)) >"$scratch/sound/$1-labels-idx1-ubyte"
  for _ in $(seq "$2"); do
    cat "$scratch/bands" >>"$scratch/sound/$1-images-idx3-ubyte"
    bytes {0..9} >>"$scratch/sound/$1-labels-idx1-ubyte"
  done
}

mkdir "$scratch/sound"
for class in {0..9}; do
  zeros $((56 * class))
  zeros 56 | tr '\0' '\377'
  zeros $((728 - 56 * class))
done >"$scratch/bands"
make_part train 30 # Two full batches and a short one.
make_part t10k 2
