# shellcheck shell=bash
# Shared by the packaging tests, which source it. They run in a scratch folder that holds a copy of consumer/.

source_folder=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
source "$source_folder/examples/tests/checks.sh"
cp -r "$source_folder/tests/packaging/consumer" "$scratch"
cd "$scratch" || exit
unset LD_LIBRARY_PATH TENON_BACKEND_PATH

# consumer_works PROGRAM LIBRARY_FOLDER: and it took the library from there. Leaves the loader's log in `output`.
consumer_works() {
  succeeds env LD_DEBUG=files "$1"
  prints '^slope 12$'
  prints '^caught matmul'
  loaded "$2" libtenon.so
}

# loaded FOLDER NAME: the last program ran a library of that folder whose name starts so.
loaded() {
  local path
  path=$(sed -n "s|.*calling init: \(.*/$2.*\)|\1|p" <<<"$output")
  [[ $(dirname "$path") -ef $1 ]] || fail "expected $2 to be loaded from $1, not as '$path'"
}
