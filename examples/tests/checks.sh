# shellcheck shell=bash
# Shared by the tests that run a program as a user would. Source it; `output` holds what the last run printed.

set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
  printf 'FAILED: %s\n%s\n' "$1" "${output:-}" >&2
  exit 1
}

# succeeds COMMAND...
succeeds() {
  output=$("$@" 2>&1) || fail "$* exited with status $?"
}

# prints PATTERN
prints() {
  grep -Eq -- "$1" <<<"$output" || fail "expected the output to match: $1"
}

# refuses PATTERN COMMAND...: the command ends by itself with status 1, and says why.
refuses() {
  local status=0
  output=$("${@:2}" 2>&1) || status=$?
  [[ $status == 1 ]] || fail "${*:2} exited with status $status, not 1"
  prints "$1"
}

# logged FOLDER TAG COUNT: the folder's event files hold that many scalars with the tag.
logged() {
  [[ $(cat "$1"/events.out.tfevents.* | grep -aoF "$2" | wc -l) == "$3" ]] || fail "expected $3 of $2 in $1"
}

# ends_with LABEL CONDITION: the last line is the label and a number that meets the condition, such as '>= 0.87'.
ends_with() {
  [[ ${output##*$'\n'} =~ ^$1\ ([0-9]+\.[0-9]+)$ ]] || fail "expected the last line to be: $1 NUMBER"
  awk "BEGIN { exit !(${BASH_REMATCH[1]} $2) }" || fail "expected $1 $2"
}
