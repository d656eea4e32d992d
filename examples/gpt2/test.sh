#!/usr/bin/env bash
# usage: test.sh GPT2
# shellcheck source=../tests/checks.sh
source "$(dirname "$0")/../tests/checks.sh"
program=$(realpath "$1")
cd "$scratch" || exit

line='the quick brown fox jumps over the lazy dog; déjà vu'
for _ in {1..20}; do echo "$line"; done >text.txt
small=("$program" --strict --layers 1 --width 32 --heads 2 --context 16)

# npy FILE DTYPE COUNT BYTES
npy() {
  printf "\x93NUMPY\x01\x00\x76\x00%-117s\n$4" "{'descr': '$2', 'fortran_order': False, 'shape': ($3,), }" >"$1"
}

# It learns the line by heart, and says it past the end of its 16 positions. Untrained, it does not.
recite=(--temperature 0 --prompt 'the quick' --sample 45)
succeeds "${small[@]}" --text text.txt --steps 300 --lr 0.01 --out learnt --log log "${recite[@]}"
logged log train/loss 6
prints "^$line\$"
succeeds "$program" --model learnt "${recite[@]}"
prints "^$line\$"
succeeds "${small[@]}" --text text.txt --steps 1 "${recite[@]}"
[[ $output != *'quick brown'* ]] || fail 'it knew the text without training'

# A resumed run ends with the very weights of an unbroken one, across an epoch's end.
run=("${small[@]}" --text text.txt --steps 12 --dropout 0.1 --deterministic --sample 0)
succeeds "${run[@]}" --out unbroken
succeeds "${run[@]}" --out resumed --stop-at 5
! cmp -s {unbroken,resumed}/model.safetensors || fail 'the run did not stop early'
succeeds "${run[@]}" --out resumed --resume
prints '^resumed after step 5$'
cmp {unbroken,resumed}/model.safetensors || fail 'the resumed run differs'

# Fine-tuning on token ids, in half precision, teaches it something else.
npy ids.npy '<u2' 90 "$(printf 'x\\0y\\0z\\0%.0s' {1..30})"
succeeds "$program" --strict --model learnt --tokens ids.npy --steps 60 --lr 0.01 --precision bfloat16 --prompt x \
  --top-k 1 --sample 8
prints '^xyzxyzxyz$'

# So do adapters alone, also when resumed, and the saved model has them merged in.
adapt=("$program" --strict --model learnt --tokens ids.npy --lora 4 --steps 80 --lr 0.02 --deterministic --sample 0)
succeeds "${adapt[@]}" --out adapted
succeeds "$program" --model adapted --prompt x --top-k 1 --sample 8
prints '^xyzxyzxyz$'
succeeds "${adapt[@]}" --out readapted --stop-at 7
succeeds "${adapt[@]}" --out readapted --resume
cmp {adapted,readapted}/model.safetensors || fail 'the resumed adapters differ'

: >empty.txt
npy large.npy '<u2' 2 '\1\0\0\1'
npy real.npy '<f4' 1 '\0\0\0\0'
refuses 'give --text' "$program"
refuses 'cannot read missing.txt: No such file' "$program" --text missing.txt
refuses 'learnt is a folder' "$program" --text learnt
refuses 'has 0 tokens, but --context 128 needs at least 129' "$program" --text empty.txt
refuses 'token 256 at position 1 is outside' "$program" --model learnt --tokens large.npy
refuses 'must hold integers along one axis, not float32' "$program" --model learnt --tokens real.npy
refuses "cannot exceed the model's 16 positions" "$program" --model learnt --text text.txt --context 17
refuses '--layers cannot change a --model' "$program" --model learnt --layers 2
refuses '30 cannot be split among 4 heads' "$program" --text text.txt --width 30
refuses '--lr must be a number from 0 up, not 0,01' "$program" --text text.txt --lr 0,01
refuses 'not finite by step 5' "${small[@]}" --text text.txt --steps 5 --lr 1e30
refuses 'learnt already holds a model' "$program" --text text.txt --out learnt
refuses 'nowhere holds no checkpoint' "$program" --text text.txt --out nowhere --resume
refuses 'text.txt/model' "$program" --text text.txt --out text.txt/model

# damaged PATTERN FILE COMMAND...: a copy of the model is refused after the command has changed its file.
damaged() {
  rm -rf damaged
  cp -r learnt damaged
  "${@:3}" "damaged/$2"
  refuses "$1" "$program" --model damaged
}
damaged 'cannot read damaged/vocab.json' vocab.json rm
damaged 'vocab.json: the id of "a" is 900' vocab.json sed -i 's/"a":97/"a":900/'
damaged 'damaged/config.json: .*parse error' config.json truncate -s 40
damaged 'n_head must be a positive' config.json sed -i 's/"n_head": 2/"n_head": 0/'
damaged 'activation_function is "relu"' config.json sed -i 's/gelu_new/relu/'
damaged 'calls for h.999999.mlp' config.json sed -i 's/"n_layer": 1/"n_layer": 1000000/'
damaged 'damaged/model.safetensors' model.safetensors truncate -s -4
