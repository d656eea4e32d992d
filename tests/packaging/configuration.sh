#!/usr/bin/env bash
# What Meson chooses for a user who says nothing: a subproject's optimisation, and one toolkit among several.
source "$(dirname "$0")/consumers.sh"

# compiled_with FOLDER PATTERN: leaves the commands that compile the objects of those names in `output`.
compiled_with() {
  output=$(grep "\"command\":.* -o [^ ]*$2" "$1/compile_commands.json") || fail "nothing in $1 compiles $2"
}

mkdir consumer/subprojects
ln -s "$source_folder" consumer/subprojects/tenon
as_subproject=(consumer --force-fallback-for=tenon -Dtenon:cuda=disabled)
succeeds meson setup plain "${as_subproject[@]}"
compiled_with plain subprojects/tenon/
! grep -qv -- ' -O[23s] ' <<<"$output" || fail 'a part of Tenon is not optimised'
compiled_with plain 'libtenon_\(cpu_kernels\|loops\)'
! grep -qv -- ' -O3 ' <<<"$output" || fail 'a kernel is not fully optimised'
compiled_with plain consumer.p/
prints ' -O0 '
succeeds meson setup debuggable "${as_subproject[@]}" -Dtenon:optimize=false
compiled_with debuggable 'libtenon\.so'
prints ' -O0 '

[[ $WITH_CUDA == true && -d /usr/local/cuda/include ]] || exit 0
# A second toolkit, which is taken if it is new enough, and otherwise passed over by every part of the build.
mkdir toolkit
ln -s /usr/local/cuda/{include,lib64} toolkit
for version in 99.0 12.0; do
  echo "CUDA Version $version" >toolkit/version.txt
  succeeds env CUDA_PATH="$scratch/toolkit" meson setup "with-$version" "$source_folder" -Dcuda=enabled -Dmpi=disabled \
    -Dtests=disabled -Dexamples=disabled
  prints 'Building with CUDA Toolkit .*CUDA_PATH'
  compiled_with "with-$version" libtenon_cud
  expected=0
  [[ $version == 12.0 ]] || expected=$(wc -l <<<"$output")
  [[ $(grep -c toolkit/include <<<"$output") == "$expected" ]] || fail "the plug-ins mix two toolkits"
done
