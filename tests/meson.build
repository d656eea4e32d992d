boost_test_dep = dependency('boost', modules: ['unit_test_framework'], static: true, required: get_option('tests'))
if not boost_test_dep.found()
  subdir_done()
endif

test_backend_library = static_library(
  'tenon_test_backend',
  files('support/address_space.cpp', 'support/test_backend.cpp'),
  include_directories: private_includes,
  override_options: ['optimization=1'],
)
test_support_library = static_library(
  'tenon_test_support',
  files(
    'support/array.cpp',
    'support/checks.cpp',
    'support/differences.cpp',
    'support/layouts.cpp',
    'support/random_program.cpp',
    'support/registry.cpp',
  ),
  include_directories: private_includes,
  dependencies: boost_test_dep,
  cpp_args: '-DTENON_SOURCE_FOLDER="@0@"'.format(meson.project_source_root()),
  override_options: ['optimization=1'],
)
# Brings `main` too, so an executable needs nothing but its cases.
test_support_dep = declare_dependency(
  include_directories: private_includes,
  link_whole: [test_support_library, test_backend_library],
  dependencies: [tenon_dep, boost_test_dep, threads_dep],
)

# The folders below may add to these.
test_sources = files(
  'autograd/aliasing_test.cpp',
  'autograd/backward_test.cpp',
  'autograd/custom_ops_test.cpp',
  'autograd/functional_test.cpp',
  'autograd/modes_test.cpp',
  'autograd/transforms_test.cpp',
  'backends/discovery_test.cpp',
  'backends/memory_test.cpp',
  'backends/streams_test.cpp',
  'edge_cases/edge_cases_test.cpp',
  'edge_cases/gradient_cases.cpp',
  'edge_cases/hosts_test.cpp',
  'edge_cases/huge_test.cpp',
  'edge_cases/value_cases.cpp',
  'kernels/convolution_kernels_test.cpp',
  'kernels/gemm_kernels_test.cpp',
  'kernels/softmax_kernels_test.cpp',
  'kernels/tile_kernels_test.cpp',
  'kernels/tile_moves_test.cpp',
  'runtime/backend_choices_test.cpp',
  'runtime/profiler_test.cpp',
  'runtime/session_test.cpp',
  'runtime/switches_test.cpp',
)

subdir('compiler')
subdir('embedding')
subdir('interop')
subdir('io')
subdir('nn')
subdir('ops')
if mpi_enabled
  subdir('distributed')
endif
if cuda_enabled
  subdir('backends/cuda')
endif

test_program = executable(
  'tenon_tests',
  test_sources,
  dependencies: [test_support_dep, json_dep, openblas_dep, zlib_dep, zip_dep],
  override_options: ['optimization=0'],  # The time goes to compiling the cases, not to running them.
  install: true,
  install_dir: get_option('libexecdir') / 'tenon',
  install_rpath: '$ORIGIN' / libraries_from_tests,
  install_tag: 'tests',
)

# With the program above and its fixtures, the author of a backend runs the suite on it.
installed_programs += test_program
configure_file(
  input: '../tools/parity.sh',
  output: 'tenon-parity',
  configuration: from_programs,
  install_dir: get_option('bindir'),
  install_mode: 'rwxr-xr-x',
  install_tag: 'tests',
)
install_subdir('fixtures', install_dir: get_option('datadir') / 'tenon', install_tag: 'tests')

shards = 4
foreach shard : range(shards)
  test(
    'suite-@0@'.format(shard),
    test_program,
    args: ['--report_level=short'],
    env: {'TENON_TEST_SHARD': '@0@/@1@'.format(shard, shards)},
    priority: 1,  # The short tests then fill the core that finishes first.
    timeout: 1200,
  )
endforeach

test(
  'fork',
  executable('fork_tests', 'core/fork_test.cpp', '../core/fork.cpp', dependencies: test_support_dep, override_options: ['optimization=0']),
)
# A sanitizer's own memory would drown the measurement.
if get_option('b_sanitize') in ['none', []]
  test(
    'loading-memory',
    executable(
      'loading_memory_tests',
      'io/loading_memory_test.cpp',
      dependencies: [test_support_dep, zip_dep],
      override_options: ['optimization=0'],
    ),
    env: {'MALLOC_PERTURB_': '0'},  # It would touch every page that the pool reserves.
    timeout: 300,
  )
endif
test('exit', executable('exit_program', 'edge_cases/exit_program.cpp', dependencies: [tenon_dep, threads_dep]))

fake_plugin = shared_module(
  'fake_plugin',
  'backends/fake_plugin.cpp',
  include_directories: private_includes,
  link_with: test_backend_library,
  dependencies: tenon_dep,
)
test(
  'plugin',
  executable('plugin_tests', 'backends/plugin_test.cpp', dependencies: test_support_dep),
  depends: fake_plugin,
)
