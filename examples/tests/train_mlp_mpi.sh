#!/usr/bin/env bash
# usage: train_mlp_mpi.sh ON_RANKS TRAIN_MLP_MPI TRAIN_MLP
source "$(dirname "$0")/checks.sh"
source "$(dirname "$0")/small_data.sh"
on_ranks=$1
train=("$2" --data "$scratch/sound" --strict)

last_loss() {
  sed -n 's/^epoch .* loss \([0-9.]*\) .*/\1/p' <<<"$output" | tail -n 1
}

has_the_loss_of_one_process() {
  awk "BEGIN { exit !(($(last_loss) - $expected) ^ 2 < 3e-4 ^ 2) }" || fail "expected a last loss of $expected"
}

succeeds "$3" --data "$scratch/sound" --epochs 4
expected=$(last_loss)

# Neither 128 nor the last batch of 44 divides by three.
succeeds "$on_ranks" 3 "${train[@]}" --epochs 4 --log "$scratch/log"
prints '^ranks 3, '
logged "$scratch/log" train/loss 4
has_the_loss_of_one_process

succeeds "$on_ranks" 2 "${train[@]}" --epochs 2 --checkpoint "$scratch/stopped"
succeeds "$on_ranks" 3 "${train[@]}" --epochs 4 --checkpoint "$scratch/stopped"
prints '^resumed after epoch 2$'
has_the_loss_of_one_process

# A rank that is killed ends the job, and leaves a checkpoint that resumes. The second rank notes its process.
# shellcheck disable=SC2016
timeout 120 "$on_ranks" 1 "${train[@]}" --epochs 1000000 --checkpoint "$scratch/killed" \
  : -np 1 bash -c 'echo $$ >"$0" && exec "$@"' "$scratch/victim" "${train[@]}" --epochs 1000000 \
  --checkpoint "$scratch/killed" &>"$scratch/killed.log" &
job=$!
while [[ ! -f $scratch/killed ]] && kill -0 $job; do sleep 0.05; done
kill -KILL "$(<"$scratch/victim")"
status=0
wait $job || status=$?
((status != 0 && status != 124)) || output=$(tail "$scratch/killed.log") fail "the job ended with status $status"
succeeds "$on_ranks" 3 "${train[@]}" --epochs 1 --checkpoint "$scratch/killed"
prints '^resumed after epoch [1-9]'

# So does one that fails before its first step.
refuses "no folder $scratch/absent" timeout 120 "$on_ranks" 1 "${train[@]}" : -np 1 "$2" --data "$scratch/absent"
refuses 'cannot .*absent/file' "$on_ranks" 2 "${train[@]}" --epochs 1 --checkpoint "$scratch/absent/file"
