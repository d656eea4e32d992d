compile_kernels_dep = declare_dependency(
  link_with: static_library(
    'tenon_compile_kernels',
    'compile_kernels.cpp',
    include_directories: private_includes,
    link_with: [cuda_compiler_library, descriptors_library],
    dependencies: [fmt_dep, threads_dep],
  ),
)

cuda_harness_deps = [compile_kernels_dep, cuda_headers_dep, tenon_dep, boost_test_dep, fmt_dep, threads_dep]
cuda_harness_library = static_library(
  'tenon_cuda_harness',
  files('cases.cpp', 'harness.cpp', 'large_cases.cpp', 'layout_cases.cpp', 'program_cases.cpp', 'step_cases.cpp'),
  include_directories: private_includes,
  dependencies: cuda_harness_deps,
  override_options: ['optimization=1'],
)
cuda_harness_dep = declare_dependency(
  include_directories: private_includes,
  link_with: cuda_harness_library,
  dependencies: cuda_harness_deps,
)

cuda_backend_test = executable(
  'cuda_backend_test',
  files('backend_test.cpp', 'device_test.cpp', 'disk_cache_test.cpp', 'graph_test.cpp'),
  dependencies: cuda_harness_dep,
  override_options: ['optimization=0'],
)
test('cuda-backend', cuda_backend_test, depends: cuda_plugin, timeout: 900)

guest_program = executable(
  'guest_program',
  'guest_program.cpp',
  dependencies: [tenon_dep, cuda_runtime_dep, threads_dep],
  override_options: ['optimization=0'],
  build_rpath: '$ORIGIN',
)
foreach name : ['reset', 'capture', 'blocking-capture', 'fork', 'limit', 'kernel']
  # Alone, since one of them watches the card's free memory.
  test('guest-' + name, guest_program, args: name, depends: cuda_plugin, is_parallel: false, timeout: 300)
endforeach
subdir('old_driver')

executable('kernel_times', 'kernel_times.cpp', dependencies: cuda_harness_dep, override_options: ['optimization=0'])

# The op table lives in the main test program, so the test that compiles its kernels joins it.
test_sources += files('op_table_test.cpp')
test_support_dep = declare_dependency(dependencies: [test_support_dep, compile_kernels_dep])
