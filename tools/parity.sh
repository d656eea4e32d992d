#!/usr/bin/env bash
# Installed as tenon-parity: runs the installed test program on a backend. Meson fills in the relative paths.
set -euo pipefail

usage='usage: tenon-parity DEVICE [OPTION...]
Runs every case that Tenon runs on its own backends on DEVICE: NAME or NAME:N for the plug-in libtenon_NAME.so, which
is looked for in the folders of TENON_BACKEND_PATH, then beside the library. What the backend refuses falls back.
The options are those of Boost.Test, such as:
  --list_content             lists the suites and their cases
  --run_test=products:pool   runs only these suites'

case ${1:-} in
-h | --help) echo "$usage" && exit 0 ;;
'' | -*) echo "$usage" >&2 && exit 1 ;;
esac

programs=$(dirname "$(realpath "$0")")
export TENON_TEST_BACKEND=$1
export TENON_TEST_DATA=$programs/@datadir@/tenon/fixtures
"$programs/@libexecdir@/tenon/tenon_tests" --report_level=short "${@:2}" || exit 1
