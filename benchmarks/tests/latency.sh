#!/usr/bin/env bash
# usage: latency.sh LATENCY
source "$(dirname "$0")/../../examples/tests/checks.sh"

succeeds "$1" --calls 10
prints '^\{"median_us":[0-9.]+,"p99_us":[0-9.]+,"p99.99_us":[0-9.]+\}$'
refuses '--calls must be at least 1' "$1" --calls 0
