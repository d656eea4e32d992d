#!/usr/bin/env bash
# usage: gaussian_process.sh GAUSSIAN_PROCESS
source "$(dirname "$0")/checks.sh"

succeeds "$1" --picture "$scratch/fit.svg"
prints '^length 0\.[67]'
prints '^noise 0\.(09|10)'
[[ $(grep -c '^<path' "$scratch/fit.svg") == 4 ]] || fail 'the picture lacks a curve'

refuses 'cannot write' "$1" --points 20 --picture "$scratch/nowhere/fit.svg"
