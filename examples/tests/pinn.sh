#!/usr/bin/env bash
# usage: pinn.sh PINN
source "$(dirname "$0")/checks.sh"

succeeds "$1" --strict --picture "$scratch/heat.svg"
ends_with 'largest error' '< 0.0001'
[[ $(grep -c '^<path' "$scratch/heat.svg") == 10 ]] || fail 'the picture lacks a curve'
echo "$output"

# The accuracy comes from training, not from the form of the answer.
succeeds "$1" --steps 1 --lbfgs 0 --log "$scratch/log"
logged "$scratch/log" test/largest_error 1
ends_with 'largest error' '> 0.3'

refuses '--steps must be at least 1, not 0' "$1" --steps 0
