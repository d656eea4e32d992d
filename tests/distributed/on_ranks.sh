#!/usr/bin/env bash
# Runs a program on ranks of this machine, which talk over loopback. usage: on_ranks.sh COUNT PROGRAM [ARGUMENT...]

# For Open MPI 4 and 5; other MPIs ignore these. Containers run as root, and CI has fewer cores than ranks.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_plm=isolated
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo

# MPI keeps some memory until the process ends.
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0

exec mpirun -np "$@"
