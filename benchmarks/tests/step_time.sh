#!/usr/bin/env bash
# usage: step_time.sh STEP_TIME
source "$(dirname "$0")/../../examples/tests/checks.sh"

figures='"device":"(cpu|cuda)","step_us":[0-9.]+,"warm_up_s":[0-9.]+,"first_step_s":[0-9.]+,"peak_mib":[0-9]+\}$'

succeeds "$1" --workloads tiny --modes eager --threads 1 --profile
prints 'matmul .*linear'
prints '^\{"workload":"tiny","mode":"eager",'"$figures"

succeeds "$1" --workloads tiny,mlp,pinn --modes compiled --threads 1 --plan
for workload in tiny mlp pinn; do
  prints '^\{"workload":"'$workload'","mode":"compiled",'"$figures"
done
prints 'matmul'

succeeds "$1" --workloads add-grad --modes eager
prints '^\{"workload":"add-grad","mode":"eager","device":"(cpu|cuda)","step_us":[0-9.]+,'

refuses "no workload 'huge'; choose from tiny" "$1" --workloads tiny,huge
refuses "no mode 'lazy'" "$1" --modes eager,lazy
refuses '--threads must be at least 1' "$1" --threads 0
