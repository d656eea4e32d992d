eigen_dep = dependency('eigen3', include_type: 'system', required: get_option('tests'))
embedding_options = {
  'dependencies': [test_support_dep, openblas_dep, eigen_dep],
  'override_options': ['optimization=0'],
  'build_rpath': '$ORIGIN',
}

embedding_sources = files('threads_test.cpp')
if get_option('b_sanitize') in ['thread', ['thread']]
  # All the cases that start threads, so that nothing else has to be built.
  embedding_sources += files('../edge_cases/hosts_test.cpp', '../nn/data/data_loader_test.cpp')
else
  embedding_sources += files('host_stream_test.cpp', 'zero_copy_test.cpp')
  if eigen_dep.found()
    embedding_sources += files('eigen_test.cpp', 'gaps_test.cpp')
  endif
  if cpp.has_header('dlpack/dlpack.h', required: get_option('tests'))
    embedding_sources += files('dlpack_test.cpp')
  endif
endif

# OpenMP stands for the host program's.
embedding_tests = executable('embedding_tests', embedding_sources, link_args: '-lgomp', kwargs: embedding_options)
test('embedding', embedding_tests, timeout: 600)

# It reaches into a class whose type information the library does not export.
memory_flags = ['-fno-sanitize=vptr', '-DTENON_SANITIZED=' + (get_option('b_sanitize') not in ['none', []]).to_string()]
test('memory', executable('memory_tests', 'memory_test.cpp', cpp_args: memory_flags, kwargs: embedding_options), timeout: 600)

test(
  'openmp-blas',
  find_program('with_openmp_blas.sh'),
  args: executable('openmp_blas_tests', 'openmp_blas_test.cpp', link_args: '-lgomp', kwargs: embedding_options),
)

# For dlpack_with_pytorch.py, which is run by hand.
shared_module(
  'dlpack_peer',
  'dlpack_peer.cpp',
  dependencies: tenon_dep,
  override_options: ['optimization=0'],
  build_rpath: '$ORIGIN',
)
