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
  'kernels/tile_kernels_test.cpp',
  'nn/checkpoint_file_test.cpp',
  'nn/data/data_loader_test.cpp',
  'nn/distributions_test.cpp',
  'nn/modules/image_layers_test.cpp',
  'nn/modules/layers_test.cpp',
  'nn/modules/members_test.cpp',
  'nn/modules/modules_test.cpp',
  'nn/modules/pytorch_modules_test.cpp',
  'nn/modules/sequence_layers_test.cpp',
  'nn/modules/state_dict_test.cpp',
  'nn/modules/surgery_test.cpp',
  'nn/optim/adaptation_test.cpp',
  'nn/optim/lbfgs_test.cpp',
  'nn/optim/learning_rates_test.cpp',
  'nn/optim/mixed_precision_test.cpp',
  'nn/optim/optimizers_test.cpp',
  'nn/optim/training_state_test.cpp',
  'nn/optim/trajectories_test.cpp',
  'ops/attention_rows.cpp',
  'ops/attention_test.cpp',
  'ops/contraction_rows.cpp',
  'ops/coverage_test.cpp',
  'ops/creation_rows.cpp',
  'ops/dtypes_test.cpp',
  'ops/errors_test.cpp',
  'ops/function_rows.cpp',
  'ops/image_rows.cpp',
  'ops/images_test.cpp',
  'ops/indexing_rows.cpp',
  'ops/kernel_op_test.cpp',
  'ops/large_test.cpp',
  'ops/layer_rows.cpp',
  'ops/linalg_test.cpp',
  'ops/loss_rows.cpp',
  'ops/map_rows.cpp',
  'ops/op_table.cpp',
  'ops/parity_test.cpp',
  'ops/printing_test.cpp',
  'ops/product_rows.cpp',
  'ops/products_test.cpp',
  'ops/property_test.cpp',
  'ops/pytorch_test.cpp',
  'ops/random_rows.cpp',
  'ops/random_test.cpp',
  'ops/reduction_rows.cpp',
  'ops/scan_rows.cpp',
  'ops/scatter_rows.cpp',
  'ops/selection_test.cpp',
  'ops/shape_rows.cpp',
  'ops/spellings_test.cpp',
  'ops/tensor_test.cpp',
  'ops/view_rows.cpp',
  'ops/volume_rows.cpp',
  'runtime/backend_choices_test.cpp',
  'runtime/profiler_test.cpp',
  'runtime/session_test.cpp',
  'runtime/switches_test.cpp',
)

subdir('compiler')
subdir('embedding')
subdir('interop/exported')
subdir('io')
if mpi_enabled
  subdir('distributed')
endif
if cuda_enabled
  subdir('backends/cuda')
endif

test_program = executable(
  'tenon_tests',
  test_sources,
  dependencies: [test_support_dep, json_dep, openblas_dep, zlib_dep],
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
