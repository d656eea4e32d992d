#!/usr/bin/env bash
# MMX registers are the x87's too, so code that leaves one in use spoils its caller's `long double`.
# usage: registers.sh LIBRARY...
source "$(dirname "$0")/../../examples/tests/checks.sh"

objdump --disassemble --no-show-raw-insn "$@" >"$scratch/code"
grep -q '%xmm0' "$scratch/code" || fail 'the disassembly names no registers'
if output=$(grep -m 10 '%mm[0-7]' "$scratch/code"); then fail 'these instructions use MMX registers'; fi
