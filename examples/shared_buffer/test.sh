#!/usr/bin/env bash
# usage: test.sh SHARED_BUFFER
source "$(dirname "$0")/../tests/checks.sh"

refuses '--steps must be at least 1, not 0' "$1" --steps 0

if [[ ${TENON_DEVICE:-} != cuda* ]] && ! output=$("$1" --steps 1 2>&1); then
  prints 'cuda:0 cannot be used'
  exit 77 # Meson's status for a skipped test.
fi

succeeds "$1"
prints ' 0 down'
ends_with 'share of the field left' '< 0.05'
echo "$output"

# Every step feeds the next, so one kernel out of order would change the digits.
results=$(tail -n 2 <<<"$output")
succeeds "$1" --synchronize --log "$scratch/log"
[[ $(tail -n 2 <<<"$output") == "$results" ]] || fail 'waiting for the GPU changed the results'
logged "$scratch/log" train/uncancelled 40

succeeds "$1" --steps 1
ends_with 'share of the field left' '> 0.5'
