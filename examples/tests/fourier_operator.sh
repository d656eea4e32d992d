#!/usr/bin/env bash
# usage: fourier_operator.sh FOURIER_OPERATOR
source "$(dirname "$0")/checks.sh"

succeeds "$1" --picture "$scratch/wave.svg"
prints '^solver error 0\.0000'
prints '^error on 64 points 0\.0[01]'
prints '^error on 256 points 0\.0[01]'
[[ $(grep -c '^<path' "$scratch/wave.svg") == 3 ]] || fail 'the picture lacks a curve'
