#!/usr/bin/env bash
# Compiles the code in the Markdown pages, and runs the blocks that are whole programs.
# usage: [NVCC=PATH] docs.sh BUILD_FOLDER
source "$(dirname "$0")/consumers.sh"
here=$source_folder/tests/packaging
flags=(-std=c++20 -I"$source_folder/include" -I"$source_folder" -I"$here")
warnings=(-Wall -Wextra -Werror -Wno-unused)

shopt -s globstar nullglob
awk -f "$here/docs_blocks.awk" "$source_folder"/*.md "$source_folder"/{docs,examples}/**/*.md
[[ -f fragments.cpp && -f README_1.cpp ]] || fail 'found no code in the pages'

for file in *.cpp; do
  if grep -q '^int main' "$file"; then
    succeeds c++ "${flags[@]}" "${warnings[@]}" "$file" -L"$1" -ltenon -Wl,-rpath,"$1" -o program
    succeeds ./program
  else
    succeeds c++ "${flags[@]}" "${warnings[@]}" -fsyntax-only "$file"
  fi
done

if [[ -v NVCC ]]; then
  for file in *.cu; do succeeds "$NVCC" "${flags[@]}" -c "$file"; done
fi
