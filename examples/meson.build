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
pinn = executable('pinn', 'pinn.cpp', kwargs: example_options)
fit_sine = executable('fit_sine', 'fit_sine.cpp', kwargs: example_options)
subdir('gpt2')

# No program links the plug-in, so building one alone would leave it on the CPU.
alias_target('demo', train_mlp, cuda_enabled ? cuda_plugin : [])

if get_option('tests').disabled()
  subdir_done()
endif

test('fit_sine', fit_sine, suite: 'examples', timeout: 600)
test('pinn', find_program('tests/pinn.sh'), args: pinn, suite: 'examples', timeout: 600)
test('train_mlp-inputs', find_program('tests/train_mlp_inputs.sh'), args: train_mlp, suite: 'examples', timeout: 600)
test(
  'train_mlp-accuracy',
  find_program('tests/train_mlp_accuracy.sh'),
  args: train_mlp,
  suite: ['examples', 'slow'],
  timeout: 900,
)

# A program built with plain flags cannot load a library that needs a sanitizer's runtime.
if get_option('b_sanitize') in ['none', []]
  test(
    'install',
    find_program('tests/install.sh'),
    args: [meson.project_build_root(), get_option('prefix') / get_option('libdir'), files('fit_sine.cpp')],
    env: {'WITH_CUDA': cuda_enabled.to_string()},
    depends: cuda_enabled ? [tenon_library, cuda_module] : tenon_library,
    suite: 'examples',
    timeout: 600,
  )
endif
