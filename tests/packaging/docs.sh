#!/usr/bin/env bash
# Compiles the code in the Markdown pages, and runs the blocks that are whole programs.
# usage: [NVCC=PATH] [FC=PATH] docs.sh BUILD_FOLDER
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

# Those in C and Fortran are whole programs, which take closure.pt2 for their model.
cp "$source_folder/tests/fixtures/hosts/closure.pt2" .
for file in *.c; do
  succeeds cc -std=c99 -Wpedantic "${warnings[@]}" -I"$source_folder/include" "$file" -L"$1" -ltenon -Wl,-rpath,"$1" -o program
  succeeds ./program
done
if [[ -v FC ]]; then
  module=$1/interop/fortran
  for file in *.f90; do
    succeeds "$FC" -I"$module" "$file" -L"$module" -L"$1" -ltenon_fortran -ltenon -Wl,-rpath,"$module:$1" -o program
    succeeds ./program
  done
fi

if [[ -v NVCC ]]; then
  for file in *.cu; do succeeds "$NVCC" "${flags[@]}" -c "$file"; done
fi
