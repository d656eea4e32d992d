#!/usr/bin/env bash
# The default run, on the real data. usage: train_mlp_accuracy.sh TRAIN_MLP
source "$(dirname "$0")/checks.sh"

if [[ ! -d /usr/share/datasets/fashion-mnist ]]; then
  echo 'skipped: dataset-fashion-mnist is not installed'
  exit 77
fi

succeeds "$1" --strict
prints '^epoch 8/8 '
ends_with 'test accuracy' '>= 0.87'
echo "$output"
