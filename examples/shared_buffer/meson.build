if not cuda_enabled or not nvcc.found()
  subdir_done()
endif

particle_kernels = custom_target(
  input: 'particles.cu',
  output: 'particles.o',
  depend_files: 'particles.hpp',
  command: [nvcc_compile, '@INPUT@', '-o', '@OUTPUT@'],
)
shared_buffer = executable(
  'shared_buffer',
  'main.cpp',
  particle_kernels,
  dependencies: [tenon_dep, command_line_dep, cuda_runtime_dep],
  build_rpath: beside_program,
)

if not get_option('tests').disabled()
  test('shared_buffer', find_program('test.sh'), args: shared_buffer, depends: cuda_plugin, suite: 'examples', timeout: 600)
endif
