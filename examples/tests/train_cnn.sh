#!/usr/bin/env bash
# Runs train_cnn on a small generated data set. usage: train_cnn.sh TRAIN_CNN
source "$(dirname "$0")/checks.sh"
source "$(dirname "$0")/small_data.sh"

succeeds "$1" --data "$scratch/sound" --epochs 8 --strict --log "$scratch/log"
logged "$scratch/log" train/loss 8
ends_with 'test accuracy' '== 1'
refuses "no folder $scratch/absent" "$1" --data "$scratch/absent"
