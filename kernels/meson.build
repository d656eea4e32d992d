# Descriptors and the scalar IR. Plug-ins link this too, so that they need not link the core.
descriptors_library = static_library(
  'tenon_descriptors',
  descriptor_sources,
  files('ir/chain.cpp', 'ir/loop_nest.cpp', 'ir/program_builder.cpp', 'ir/schedule.cpp'),
  include_directories: private_includes,
  dependencies: fmt_dep,
  cpp_args: host_args,
  override_options: bookkeeping_options,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma', '-mf16c'],
    'avx512': ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mfma', '-mprefer-vector-width=512'],
  }
endif

loop_flags = ['-fopenmp-simd', '-fno-math-errno', '-fno-trapping-math', '-ffp-contract=fast']
# Unoptimised, Clang gives the three libraries' lambdas the same sections, and they do not link.
loop_options = library_options
if library_options == ['optimization=0'] or (library_options == [] and get_option('optimization') in ['0', 'plain'])
  loop_options = ['optimization=1']
endif
vector_loop_libraries = []
foreach name, flags : instruction_sets
  table_names = []
  foreach table : ['attention', 'batches', 'convolutions', 'loops', 'matrices', 'pools', 'products', 'transforms']
    table_names += '-DTENON_@0@=@1@_@2@'.format(table.to_upper(), name, table)
  endforeach
  vector_loop_libraries += static_library(
    'tenon_loops_' + name,
    files(
      'cpu/attention/attention_loops.cpp',
      'cpu/convolution/convolution_loops.cpp',
      'cpu/fft/fft_loops.cpp',
      'cpu/gemm/gemm_loops.cpp',
      'cpu/gemm/matrix_loops.cpp',
      'cpu/linalg/small_matrix_loops.cpp',
      'cpu/map/vector_loops.cpp',
      'cpu/pooling/pooling_loops.cpp',
    ),
    include_directories: private_includes,
    cpp_args: flags + loop_flags + table_names,
    override_options: loop_options,
    gnu_symbol_visibility: 'inlineshidden',
    pic: true,
  )
endforeach
if 'avx512' in instruction_sets
  vector_loop_libraries += static_library(
    'tenon_loops_avx512bf16',
    'cpu/gemm/pair_loops.cpp',
    include_directories: private_includes,
    cpp_args: instruction_sets['avx512'] + loop_flags + ['-mavx512bf16', '-mamx-tile', '-mamx-bf16'],
    override_options: loop_options,
    gnu_symbol_visibility: 'inlineshidden',
    pic: true,
  )
endif

cpu_kernel_sources = files(
  'cpu/attention/attention_kernel.cpp',
  'cpu/attention/decoding_kernel.cpp',
  'cpu/chain_block.cpp',
  'cpu/chain_kernel.cpp',
  'cpu/convolution/boxes.cpp',
  'cpu/convolution/convolution_kernel.cpp',
  'cpu/convolution/epilogue.cpp',
  'cpu/convolution/implicit_gemm.cpp',
  'cpu/convolution/pointwise.cpp',
  'cpu/convolution/stencils.cpp',
  'cpu/fft/dft.cpp',
  'cpu/fft/fft_kernel.cpp',
  'cpu/gemm/blas_gemm.cpp',
  'cpu/gemm/blas_threads.cpp',
  'cpu/gemm/fetch_list.cpp',
  'cpu/gemm/gemm.cpp',
  'cpu/gemm/half_gemm.cpp',
  'cpu/gemm/matmul_kernel.cpp',
  'cpu/gemm/small_products.cpp',
  'cpu/indexing_kernel.cpp',
  'cpu/linalg/lapack.cpp',
  'cpu/linalg/linalg_kernel.cpp',
  'cpu/map/chaining.cpp',
  'cpu/map/copy_kernel.cpp',
  'cpu/map/dropout_mask.cpp',
  'cpu/map/moments.cpp',
  'cpu/map/online_softmax.cpp',
  'cpu/map/prefetching.cpp',
  'cpu/map/program_kernel.cpp',
  'cpu/map/scattering_map.cpp',
  'cpu/map/softmax_kernel.cpp',
  'cpu/map/softmaxes.cpp',
  'cpu/map/tile_code.cpp',
  'cpu/map/tile_indexing.cpp',
  'cpu/map/tile_worker.cpp',
  'cpu/map/tiling.cpp',
  'cpu/map/translations.cpp',
  'cpu/map/transpose_kernel.cpp',
  'cpu/memory.cpp',
  'cpu/pooling/pooling_kernel.cpp',
  'cpu/pooling/resampling_kernel.cpp',
  'cpu/recurrence_kernel.cpp',
  'cpu/scan_kernel.cpp',
  'cpu/side_by_side.cpp',
  'cpu/simd/instruction_set.cpp',
  'cpu/sort_kernel.cpp',
  'cpu/thread_pool.cpp',
)
cpu_kernels_library = static_library(
  'tenon_cpu_kernels',
  cpu_kernel_sources,
  include_directories: private_includes,
  dependencies: [fmt_dep, openblas_dep, threads_dep],
  cpp_args: host_args,
  override_options: library_options,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
