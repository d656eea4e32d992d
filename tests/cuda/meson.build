cuda_test_options = {
  'include_directories': private_includes,
  'link_with': [cuda_compiler_library, descriptors_library],
  'dependencies': [cuda_headers_dep, tenon_dep, boost_test_dep, fmt_dep, threads_dep, dl_dep],
}

cuda_backend_test = executable(
  'cuda_backend_test',
  files(
    'backend_test.cpp',
    'cases.cpp',
    'compile_kernels.cpp',
    'device_test.cpp',
    'disk_cache_test.cpp',
    'graph_test.cpp',
    'harness.cpp',
    'layout_cases.cpp',
    'program_cases.cpp',
  ),
  kwargs: cuda_test_options,
)
test('cuda_backend', cuda_backend_test, depends: cuda_plugin, timeout: 900)
