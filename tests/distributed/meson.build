rank_deps = [test_support_dep, distributed_dep, mpi_dep]
rank_options = {'override_options': ['optimization=0'], 'build_rpath': '$ORIGIN'}
rank_cases = static_library(
  'tenon_rank_cases',
  'rank_cases.cpp',
  include_directories: private_includes,
  dependencies: [boost_test_dep, mpi_dep],
  override_options: ['optimization=0'],
)

rank_programs = {
  'ranks': executable('rank_tests', 'real_devices.cpp', link_with: rank_cases, dependencies: rank_deps, kwargs: rank_options),
}
if cuda_enabled and cpp.has_header('nccl.h', dependencies: cuda_headers_dep)
  rank_programs += {
    'fake-nccl': executable(
      'fake_nccl_tests',
      'fake_nccl.cpp',
      link_with: rank_cases,
      dependencies: [rank_deps, cuda_headers_dep],
      export_dynamic: true,
      kwargs: rank_options,
    ),
  }
endif

foreach name, program : rank_programs
  foreach count : ['1', '2', '3']
    test(name + '-' + count, find_program('on_ranks.sh'), args: [count, program], suite: 'distributed', timeout: 600)
  endforeach
endforeach
