# Descriptors and the scalar IR. Plug-ins link this too, so that they need not link the core.
descriptors_library = static_library(
  'tenon_descriptors',
  files('dtype.cpp', 'fail.cpp', 'layout.cpp', 'loop_nest.cpp', 'program_builder.cpp', 'schedule.cpp'),
  include_directories: private_includes,
  dependencies: fmt_dep,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mfma', '-mprefer-vector-width=512'],
  }
endif

vector_loop_libraries = []
foreach name, flags : instruction_sets
  vector_loop_libraries += static_library(
    'tenon_loops_' + name,
    'cpu/vector_loops.cpp',
    include_directories: private_includes,
    cpp_args: flags + ['-DTENON_LOOPS=@0@_loops'.format(name), '-fopenmp-simd', '-fno-math-errno', '-fno-trapping-math'],
    gnu_symbol_visibility: 'inlineshidden',
    pic: true,
  )
endforeach

core_sources += files(
  'cpu/convolution_kernel.cpp',
  'cpu/indexing_kernel.cpp',
  'cpu/matmul_kernel.cpp',
  'cpu/ordering_kernels.cpp',
  'cpu/pooling_kernel.cpp',
  'cpu/program_kernel.cpp',
  'cpu/thread_pool.cpp',
  'cpu/tile_code.cpp',
)
