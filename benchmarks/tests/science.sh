#!/usr/bin/env bash
# usage: science.sh SCIENCE
source "$(dirname "$0")/../../examples/tests/checks.sh"

succeeds "$1" --cases solve --side 32 --modes compiled
prints '^\{"case":"solve","mode":"compiled","step_us":[0-9.]+,'
refuses "there is no case 'lu'" "$1" --cases lu
