#!/usr/bin/env bash
# usage: test.sh MOLECULAR_DYNAMICS
source "$(dirname "$0")/../tests/checks.sh"

succeeds "$1"
prints 'kernels in 1 segment, from [12] plan'
prints 'relative force error 0\.0[01]'
ends_with 'energy drift for each atom' '< 0.0005'
echo "$output"

succeeds "$1" --steps 5
prints 'relative force error (0\.[1-9]|[1-9])'
