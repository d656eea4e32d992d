# Only the toolkit's headers are needed to build: its libraries and the driver are loaded when they are first used.
cuda_dep = dependency('cuda', version: '>=12.4', modules: ['nvrtc', 'cublas', 'cublasLt'], required: get_option('cuda'))
cuda_enabled = cuda_dep.found()
if not cuda_enabled
  subdir_done()
endif
# Meson searches anew for each set of modules, so every later search must insist on this toolkit.
same_toolkit = '==' + cuda_dep.version()
message('Building with CUDA Toolkit @0@; set CUDA_PATH to choose another'.format(cuda_dep.version()))
nvcc = find_program('/usr/local/cuda-@0@/bin/nvcc'.format(cuda_dep.version()), 'nvcc', required: false)
cuda_runtime_dep = dependency('cuda', version: same_toolkit, include_type: 'system', static: true)
cuda_headers_dep = cuda_dep.partial_dependency(compile_args: true, includes: true).as_system()

kernel_folder = '../../kernels/cuda'

# NVRTC reads the device code from memory, so the plug-in needs no files beside it.
embedded_headers = ''
foreach name : [
  'attention',
  'attention_backward',
  'attention_head',
  'attention_pieces',
  'base',
  'bf16x6',
  'chain',
  'factorisations',
  'fft',
  'indexing',
  'linalg',
  'mailbox',
  'matmul',
  'pack',
  'panel',
  'patches',
  'piece_tile',
  'plans',
  'pooling',
  'sliding',
  'cluster',
  'convolution',
  'ptx',
  'recurrence',
  'recurrent_product',
  'resampling',
  'row_cache',
  'scalar',
  'scan',
  'small_stack',
  'sort',
  'tall_product',
  'tiles',
  'totals',
  'traversal',
  'warpgroup',
]
  contents = import('fs').read(kernel_folder / 'device' / name + '.cuh')
  embedded_headers += '{"' + name + '.cuh", R"cuh(' + contents + ')cuh"},\n'
endforeach

cuda_recipe_sources = []
foreach name : [
  'attention_recipe.cpp',
  'batch_recipe.cpp',
  'bf16x6.cpp',
  'call.cpp',
  'chain_geometry.cpp',
  'chain_recipe.cpp',
  'epilogue_turns.cpp',
  'expression.cpp',
  'fft_recipe.cpp',
  'implicit_gemm_recipe.cpp',
  'indexing_recipe.cpp',
  'linalg_recipe.cpp',
  'matmul_recipe.cpp',
  'pooling_recipe.cpp',
  'convolution_recipe.cpp',
  'program_recipe.cpp',
  'program_writer.cpp',
  'recipe.cpp',
  'recurrence_geometry.cpp',
  'recurrence_recipe.cpp',
  'resampling_recipe.cpp',
  'scan_recipe.cpp',
  'sort_recipe.cpp',
  'tall_product.cpp',
  'traversal.cpp',
  'traversal_join.cpp',
  'traversal_writer.cpp',
  'unrolled_rows.cpp',
]
  cuda_recipe_sources += files(kernel_folder / name)
endforeach
cuda_recipe_sources += configure_file(
  input: kernel_folder / 'device_headers.cpp.in',
  output: 'device_headers.cpp',
  configuration: {'HEADERS': embedded_headers},
)

# From an op to machine code. It needs no driver, so the tests link it too.
cuda_compiler_library = static_library(
  'tenon_cuda_compiler',
  cuda_recipe_sources,
  files('disk_cache.cpp', 'nvrtc.cpp', 'shared_library.cpp'),
  include_directories: private_includes,
  link_with: descriptors_library,
  dependencies: [cuda_headers_dep, fmt_dep, dl_dep],
  override_options: bookkeeping_options,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

cuda_module = shared_module(
  'tenon_cuda',
  files(
    'autotuner.cpp',
    'cublaslt_matmul.cpp',
    'cublas_handle.cpp',
    'cuda_device.cpp',
    'cudnn_link.cpp',
    'cufft_call.cpp',
    'cusolver_call.cpp',
    'driver.cpp',
    'function_table.cpp',
    'graph.cpp',
    'kernel.cpp',
    'step_order.cpp',
    'stream.cpp',
  ),
  include_directories: private_includes,
  link_with: [cuda_compiler_library, descriptors_library],
  dependencies: [cuda_headers_dep, fmt_dep, dl_dep, threads_dep, plugin_exports_dep],
  override_options: bookkeeping_options,
  gnu_symbol_visibility: 'inlineshidden',
  install: true,
)

subdir('cudnn')

# The core looks for the plug-in beside itself, and Meson builds each target in the folder that declares it.
cuda_plugin = custom_target(
  'tenon_cuda_link',
  input: [cuda_module] + cudnn_modules,
  output: 'link.stamp',
  command: [find_program('ln'), '-sfr', '@INPUT@', meson.project_build_root()],
  capture: true,
  build_by_default: true,
)
