#!/usr/bin/env bash
# usage: cart_pole.sh CART_POLE
source "$(dirname "$0")/checks.sh"

succeeds "$1" --strict
prints 'it balances after [0-9]+ updates'
ends_with 'steps balanced from new starts' '>= 495'
echo "$output"

# The balance comes from training, not from a simulator in which nothing falls.
succeeds "$1" --updates 2 --log "$scratch/log"
logged "$scratch/log" train/steps_balanced 2
ends_with 'steps balanced from new starts' '< 200'

refuses '--updates must be at least 1, not 0' "$1" --updates 0
