#!/usr/bin/env bash
# Runs train_mlp on small generated data sets, sound and damaged. usage: train_mlp_inputs.sh TRAIN_MLP
source "$(dirname "$0")/checks.sh"
source "$(dirname "$0")/small_data.sh"
train_mlp=$1
data="$scratch/fashion data"

restore_data() {
  rm -rf "$data"
  cp -r "$scratch/sound" "$data"
}

# refuses_file NAME PATTERN, with the file's contents on standard input.
refuses_file() {
  restore_data
  rm "$data/${1%.gz}"
  cat >"$data/$1"
  refuses "$1.*$2" "$train_mlp" --data "$data" --epochs 1
}

restore_data
succeeds "$train_mlp" --data "$data" --epochs 5 --strict --log "$scratch/log"
logged "$scratch/log" train/loss 5
logged "$scratch/log" test/accuracy 5
prints '^device (cpu|cuda:[0-9]+): .+'
prints '^epoch 5/5  loss [0-9.]+  [0-9.]+ s$'
ends_with 'test accuracy' '== 1'

gzip "$data"/*
succeeds "$train_mlp" --data "$data/" --epochs=5 --device cpu
prints '^device cpu: .+'
ends_with 'test accuracy' '== 1'

# As browsers and archivers leave them: unpacked under the old name, and under the name stored in the archive.
cp "$scratch/sound/t10k-images-idx3-ubyte" "$data/t10k-images-idx3-ubyte.gz"
gunzip <"$data/train-labels-idx1-ubyte.gz" >"$data/train-labels.idx1-ubyte"
rm "$data/train-labels-idx1-ubyte.gz"
succeeds "$train_mlp" --data "$data" --epochs 5
ends_with 'test accuracy' '== 1'

refuses "no folder $scratch/absent" "$train_mlp" --data "$scratch/absent"
rm "$data/t10k-labels-idx1-ubyte.gz"
refuses 'neither t10k-labels-idx1-ubyte nor' "$train_mlp" --data "$data"

images=train-images-idx3-ubyte
labels=train-labels-idx1-ubyte
gzip <"$scratch/sound/$images" >"$scratch/gzipped"
refuses_file $images 'cut short' </dev/null
refuses_file $images 'cut short' < <(head -c 1000 "$scratch/sound/$images")
refuses_file $images.gz 'cut short' < <(head -c 100 "$scratch/gzipped")
refuses_file $images 'not an IDX file' <<<'<html>Not found</html>'
refuses_file $images.gz 'not an IDX file' < <(gzip <"$scratch/gzipped")
refuses_file $labels 'longer than its shape' < <(cat "$scratch/sound/$labels" && echo)
refuses_file $images 'shape \[300, 32, 32\]' < <(header 8 300 32 32 && zeros $((300 * 32 * 32)))
refuses_file $images 'shape \[300\]' <"$scratch/sound/$labels"
refuses_file $images 'shape \[0, 28, 28\]' < <(header 8 0 28 28)
refuses_file $images 'unsigned bytes' < <(header 13 1 28 28 && zeros $((4 * 28 * 28)))
refuses_file $labels 'shape \[299\], but there are 300 images' < <(header 8 299 && zeros 299)
refuses_file $labels 'the label 10' < <(header 8 300 && zeros 299 && bytes 10)

restore_data
refuses 'speed.*see --help' "$train_mlp" --data "$data" --speed 2
refuses 'Unexpected argument extra' "$train_mlp" --data "$data" extra
refuses 'epochs.*missing' "$train_mlp" --data "$data" --epochs
refuses 'many.*failed to parse' "$train_mlp" --data "$data" --epochs many
refuses '--epochs must be at least 1, not -1' "$train_mlp" --data "$data" --epochs -1
refuses 'cannot make the folder .*gzipped/log' "$train_mlp" --data "$data" --log "$scratch/gzipped/log"
refuses 'abacus' "$train_mlp" --data "$data" --device abacus
refuses 'cuda:99' "$train_mlp" --data "$data" --device cuda:99

succeeds "$train_mlp" --help
prints '--data DIR'
