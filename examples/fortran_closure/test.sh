#!/usr/bin/env bash
# usage: test.sh CLOSURE
source "$(dirname "$0")/../tests/checks.sh"

succeeds "$1" "$(dirname "$0")/closure.pt2"
echo "$output"
plain=$(sed -n 's/^error without the closure //p' <<<"$output")
ends_with 'error with the closure' "< $plain / 3"

refuses 'nowhere.pt2 cannot be opened' "$1" "$scratch/nowhere.pt2"
