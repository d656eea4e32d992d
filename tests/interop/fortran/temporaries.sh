#!/usr/bin/env bash
# Wrapping what the compiler might pass as a temporary copy does not compile. usage: temporaries.sh TENON.MOD COMPILER...
source "$(dirname "$0")/../../../examples/tests/checks.sh"
modules=$(dirname "$(realpath "$1")")
compiler=("${@:2}")
cd "$scratch" || exit

wrap() {
  printf '%s\n' 'use tenon' 'real, target :: a(4)' 'real :: plain(4)' 'type(tenon_tensor) :: x' \
    "call tenon_tensor_wrap(tenon_array($1), x)" end >program.f90
  "${compiler[@]}" -I"$modules" -c program.f90
}

succeeds wrap 'a(1:4:2)'
for argument in '2*a' '(a)' 'a([1, 3])' 'cshift(a, 1)' '[1.0, 2.0]' plain; do
  ! output=$(wrap "$argument" 2>&1) || fail "$argument was taken"
done
