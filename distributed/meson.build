mpi_dep = dependency('mpi', language: 'cpp', include_type: 'system', required: get_option('mpi'))
mpi_enabled = mpi_dep.found()
if not mpi_enabled
  subdir_done()
endif
# Only the C interface is used; without the macros, some MPIs' headers would bring in their C++ bindings.
mpi_dep = declare_dependency(dependencies: mpi_dep, compile_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'])

distributed_library = shared_library(
  'tenon_distributed',
  files(
    'buckets.cpp',
    'checkpoints.cpp',
    'communicator.cpp',
    'data_parallel.cpp',
    'mpi_channel.cpp',
    'mpi_link.cpp',
    'nccl_link.cpp',
    'placement.cpp',
    'rank_group.cpp',
  ),
  include_directories: private_includes,
  dependencies: [tenon_dep, mpi_dep, fmt_dep, dl_dep, threads_dep, exports_dep],
  override_options: library_options,
  gnu_symbol_visibility: 'inlineshidden',
  link_args: '-Wl,-z,nodelete',  # MPI and exit() call back into it.
  link_depends: exports_map,
  version: meson.project_version(),
  soversion: soversion,
  build_rpath: '$ORIGIN',
  install_rpath: '$ORIGIN',
  install: true,
)
distributed_dep = declare_dependency(link_with: distributed_library, dependencies: tenon_dep)
meson.override_dependency('tenon-distributed', distributed_dep)

configure_file(
  input: 'tenon-distributed.pc.in',
  output: 'tenon-distributed.pc',
  configuration: {'VERSION': meson.project_version()},
  format: 'cmake@',
  install_dir: get_option('libdir') / 'pkgconfig',
)
