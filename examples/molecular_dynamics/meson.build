dynamics_sources = files('main.cpp')
dynamics_deps = [tenon_dep, command_line_dep]
if cuda_enabled and nvcc.found()
  dynamics_sources += custom_target(
    input: 'kernels.cu',
    output: 'kernels.o',
    depend_files: 'physics.hpp',
    command: [nvcc_compile, '-std=c++17', '@INPUT@', '-o', '@OUTPUT@'],
  )
  dynamics_deps += [cuda_runtime_dep, declare_dependency(compile_args: '-DWITH_CUDA_KERNELS')]
endif
molecular_dynamics = executable(
  'molecular_dynamics',
  dynamics_sources,
  dependencies: dynamics_deps,
  build_rpath: beside_program,
)

if not get_option('tests').disabled()
  test('molecular_dynamics', find_program('test.sh'), args: molecular_dynamics, suite: 'examples', timeout: 600)
endif
