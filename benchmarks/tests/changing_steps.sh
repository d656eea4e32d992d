#!/usr/bin/env bash
# usage: changing_steps.sh CHANGING_STEPS
source "$(dirname "$0")/../../examples/tests/checks.sh"

succeeds "$1" --cases decode --threads 1
prints '^\{"case":"decode","device":"[a-z:0-9]+","compiled_us":[0-9.]+,"eager_us":[0-9.]+,"plannings":[1-9]\}$'

refuses "no case 'huge'" "$1" --cases decode,huge
