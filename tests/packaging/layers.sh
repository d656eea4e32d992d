#!/usr/bin/env bash
# Fails on an include that points to a later folder than its own. The order is that of the table in docs/architecture.md.
source "$(dirname "$0")/../../examples/tests/checks.sh"
cd "$(dirname "$0")/../.." || exit

mapfile -t layers < <(sed -n '/^## Layers/,/^## One/s/^| .\([a-z]*\)\/[a-z/]*. |.*/\1/p' docs/architecture.md)
[[ ${layers[0]:-} == include && ${#layers[@]} -gt 2 ]] || fail 'found no table of layers'

# upward_includes: prints those in the tree at the current folder.
upward_includes() {
  local position later
  for position in "${!layers[@]}"; do
    later=$(IFS='|' && echo "${layers[*]:position+1}|tests|examples|benchmarks")
    grep -rnsE "^ *# *include *[\"<](\.\./|(${later#|})/)" "${layers[position]}" || true
  done
}

output=$(upward_includes)
[[ -z $output ]] || fail 'these includes point to a later folder, or leave their own by ../'

for folder in */; do
  [[ " ${layers[*]} tests examples benchmarks " == *" ${folder%/} "* ]] || ! compgen -G "$folder*.[ch]pp" >/dev/null ||
    fail "$folder is missing from the table of layers"
done

mkdir "$scratch/${layers[1]}"
echo "#include \"${layers[2]}/any.hpp\"" >"$scratch/${layers[1]}/wrong.cpp"
[[ -n $(cd "$scratch" && upward_includes) ]] || fail 'an upward include goes unnoticed'
