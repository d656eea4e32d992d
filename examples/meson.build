cxxopts_dep = dependency('cxxopts', version: '>=3.1', include_type: 'system', required: get_option('examples'))
if not cxxopts_dep.found()
  subdir_done()
endif

# Without its regular expressions, cxxopts compiles several times faster.
command_line_dep = declare_dependency(
  compile_args: '-DCXXOPTS_NO_REGEX',
  include_directories: '.',
  dependencies: cxxopts_dep,
)

# Meson's own run path finds the library in the build tree; this one finds it beside a copy of the program.
beside_program = '$ORIGIN'

example_options = {'dependencies': [tenon_dep, command_line_dep], 'build_rpath': beside_program}
train_mlp = executable('train_mlp', 'train_mlp.cpp', kwargs: example_options)
train_cnn = executable('train_cnn', 'train_cnn.cpp', kwargs: example_options)
resnet = executable('resnet', 'resnet/main.cpp', kwargs: example_options)
pinn = executable('pinn', 'pinn.cpp', kwargs: example_options)
gaussian_process = executable('gaussian_process', 'gaussian_process.cpp', kwargs: example_options)
fourier_operator = executable('fourier_operator', 'fourier_operator.cpp', kwargs: example_options)
fit_sine = executable('fit_sine', 'fit_sine.cpp', kwargs: example_options)
cart_pole = executable('cart_pole', 'cart_pole/main.cpp', kwargs: example_options)
subdir('gpt2')
# Not through Meson's CUDA language, whose set-up would slow down every configuration for the sake of two files.
nvcc_compile = cuda_enabled ? [nvcc, '-O2', '-gencode', 'arch=compute_80,code=[sm_80,sm_90,compute_80]', '-c'] : []
subdir('molecular_dynamics')
subdir('shared_buffer')
subdir('fortran_closure')
subdir('lammps')
if mpi_enabled
  train_mlp_mpi = executable(
    'train_mlp_mpi',
    'train_mlp_mpi.cpp',
    dependencies: [distributed_dep, command_line_dep],
    build_rpath: beside_program,
  )
endif

# backend/ is a project of its own. Here it is built to be at hand, and so that the project's checks see it.
shared_module('tenon_toy', 'backend/toy_backend.cpp', dependencies: tenon_dep, gnu_symbol_visibility: 'hidden')

# No program links the plug-in, so building one alone would leave it on the CPU.
alias_target('demo', train_mlp, cuda_enabled ? cuda_plugin : [])

if get_option('tests').disabled()
  subdir_done()
endif

test('fit_sine', fit_sine, suite: 'examples', timeout: 600)
test('pinn', find_program('tests/pinn.sh'), args: pinn, suite: 'examples', timeout: 600)
test('gaussian_process', find_program('tests/gaussian_process.sh'), args: gaussian_process, suite: 'examples', timeout: 600)
test('fourier_operator', find_program('tests/fourier_operator.sh'), args: fourier_operator, suite: 'examples', timeout: 600)
test('cart_pole', find_program('tests/cart_pole.sh'), args: cart_pole, suite: 'examples', timeout: 600)
test('train_cnn', find_program('tests/train_cnn.sh'), args: train_cnn, suite: 'examples', timeout: 600)
if mpi_enabled
  test(
    'train_mlp_mpi',
    find_program('tests/train_mlp_mpi.sh'),
    args: [mpi_launcher, train_mlp_mpi, train_mlp],
    suite: 'examples',
    timeout: 600,
  )
endif
test('train_mlp-inputs', find_program('tests/train_mlp_inputs.sh'), args: train_mlp, suite: 'examples', timeout: 600)
test(
  'train_mlp-accuracy',
  find_program('tests/train_mlp_accuracy.sh'),
  args: train_mlp,
  suite: ['examples', 'slow'],
  timeout: 900,
)

# A plug-in built with plain flags cannot join a library that needs a sanitizer's runtime.
if is_variable('test_program') and get_option('b_sanitize') in ['none', []]
  test(
    'outside-backend',
    find_program('backend/test.sh'),
    args: [meson.project_build_root(), library_folder, program_folder, train_mlp],
    depends: [installed_programs, cuda_enabled ? cuda_plugin : []],
    suite: 'examples',
    timeout: 600,
  )
endif
