#!/usr/bin/env bash
# The library exports only what a public header marks TENON_API, and all of tenon.h, under a versioned soname.
# usage: exports.sh INCLUDE_FOLDER LIBRARY [PLUG_IN...]
source "$(dirname "$0")/../../examples/tests/checks.sh"

succeeds readelf --dynamic "$2"
prints 'SONAME.*\[libtenon\.so\.[0-9]+\]'

marked=$(grep -rhE '\bTENON_API\b' "$1" | grep -oP '(class|struct) TENON_API \K\w+|\w+(?=\()|\boperator\b' | sort -u)
in_tenon='^([a-z -]+ (for|to) )?tenon::([a-z_]+::)*'

succeeds nm --dynamic --defined-only --demangle --just-symbols "$2"
prints '^tenon::matmul\('
prints '^typeinfo for tenon::Error$'
c_functions=$(grep -oP '^TENON_C_API .*?\K\btenon_\w+(?=\()' "$1/tenon/tenon.h" | sort)
[[ $(grep '^tenon_' <<<"$output" | sort) == "$c_functions" ]] || fail 'the C functions are not those of tenon.h'
output=$(grep -v '^tenon_' <<<"$output")
if foreign=$(grep -vP "$in_tenon" <<<"$output"); then
  output=$foreign fail 'these symbols are not in the namespace tenon'
fi
if unmarked=$(grep -oP "$in_tenon\K\w+" <<<"$output" | sort -u | grep -vxFf <(echo "$marked")); then
  output=$unmarked fail 'no public header exports these'
fi

for plugin in "${@:3}"; do
  succeeds nm --dynamic --defined-only --demangle --just-symbols "$plugin"
  prints '^tenon_'
  if foreign=$(grep -v '^tenon_' <<<"$output"); then
    output=$foreign fail "$plugin exports more than its entry points"
  fi
done
