# A program built with plain flags cannot load a library that needs a sanitizer's runtime.
if get_option('tests').disabled() or get_option('b_sanitize') not in ['none', []]
  subdir_done()
endif

plugins = cuda_enabled ? [cuda_module] + cudnn_modules : []
clang = find_program('clang++', 'clang++-19', required: false)

consumer_tools = {}
candidates = {'CMAKE': find_program('cmake', required: false), 'CLANG': clang} + (cuda_enabled ? {'NVCC': nvcc} : {})
foreach name, program : candidates
  if program.found()
    consumer_tools += {name: program.full_path()}
  endif
endforeach

if fortran_enabled
  consumer_tools += {'FC': fortran.cmd_array()[-1]}
  installed_programs += fortran_modules
endif
if mpi_enabled
  installed_programs += distributed_library
endif

test(
  'exports',
  find_program('exports.sh'),
  args: [meson.project_source_root() / 'include', tenon_library, plugins],
  suite: 'packaging',
)
if host_machine.cpu_family() == 'x86_64'
  test('registers', find_program('registers.sh'), args: [tenon_library, plugins], suite: 'packaging')
endif
test(
  'install',
  find_program('install.sh'),
  args: [meson.project_build_root(), library_folder],
  env: consumer_tools + {'WITH_CUDA': cuda_enabled.to_string(), 'WITH_MPI': mpi_enabled.to_string()},
  depends: [tenon_library, plugins, installed_programs],
  suite: 'packaging',
  timeout: 600,
)
test(
  'docs',
  find_program('docs.sh'),
  args: meson.project_build_root(),
  env: consumer_tools,
  depends: [tenon_library, fortran_enabled ? fortran_modules : []],
  suite: 'packaging',
  timeout: 600,
)

test('layers', find_program('layers.sh'), suite: 'packaging')
test(
  'configuration',
  find_program('configuration.sh'),
  env: {'WITH_CUDA': cuda_enabled.to_string()},
  suite: 'packaging',
  timeout: 300,
)

# Clang is quicker at this, and shows that a second compiler builds the library without warnings.
recent_clang = find_program('clang++-19', required: false)
test(
  'subproject',
  find_program('subproject.sh'),
  env: recent_clang.found() ? {'CXX': recent_clang.full_path()} : {},
  suite: ['packaging', 'slow'],
  priority: 1,
  timeout: 900,
)
