#!/usr/bin/env bash
# Runs a program on Debian's OpenMP build of OpenBLAS, with every product sent there. usage: with_openmp_blas.sh PROGRAM

folders=(/usr/lib/*/openblas-openmp)
if [[ ! -d ${folders[0]} ]]; then
  echo 'Skipped: libopenblas0-openmp is not installed.'
  exit 77
fi
LD_LIBRARY_PATH=${folders[0]}:${LD_LIBRARY_PATH:-} TENON_CPU_ISA=baseline exec "$@"
