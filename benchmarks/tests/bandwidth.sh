#!/usr/bin/env bash
# usage: bandwidth.sh BANDWIDTH
source "$(dirname "$0")/../../examples/tests/checks.sh"

succeeds "$1" --mib 1 --columns 8,1001 --threads 1
prints '^A copy reads and writes [0-9.]+ GB/s'
prints '^\| float32 \| 8 \| 1001 \|$'
prints '^\| batch_norm \| [0-9]+ \| [0-9]+ \|$'
prints '^\| group_norm( \| [0-9]+ \([0-9]+\)){4} \|$'

refuses "no op 'sort'" "$1" --ops sum-0,sort
refuses "no dtype 'int64'" "$1" --dtype int64
refuses '--columns must lie between 2 and 131072, not 4194304' "$1" --mib 1
