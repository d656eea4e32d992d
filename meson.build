project(
  'tenon',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.0.1',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2', 'unity=on', 'unity_size=20'],
)

cpp = meson.get_compiler('cpp')
cpp.has_header('gsl/gsl', required: true)
# Designated initialisers that leave fields at their defaults are this library's style.
add_project_arguments('-Wno-missing-field-initializers', language: 'cpp')
# GCC 12 may park a value in an MMX register and not clear it, after which the caller's `long double` gives NaN.
add_project_arguments(cpp.get_supported_arguments('-mno-mmx'), language: 'cpp')

fmt_dep = dependency('fmt')
json_dep = dependency('nlohmann_json', include_type: 'system')
openblas_dep = dependency('openblas', include_type: 'system')
threads_dep = dependency('threads')
zlib_dep = dependency('zlib')
zip_dep = dependency('libzip', version: '>=1.7', include_type: 'system')
dl_dep = dependency('dl')

# GCC takes the sources of a unity build for headers.
if get_option('unity') != 'off'
  add_project_arguments(cpp.get_supported_arguments('-Wno-subobject-linkage'), language: 'cpp')
endif
# Clang reports each `omp simd` loop that stays scalar, and a deprecated call inside libstdc++ 12's stable_sort.
if cpp.get_id() == 'clang'
  add_project_arguments('-Wno-pass-failed', '-Wno-deprecated-declarations', language: 'cpp')
endif

# Before 1.8, Meson ignores a subproject's default build type, and its own default would make every kernel crawl.
library_options = []
if meson.is_subproject() and meson.version().version_compare('<1.8') and get_option('optimization') in ['0', 'g']
  library_options = get_option('optimize') ? ['optimization=3'] : []
elif meson.is_subproject() and not get_option('optimize')
  library_options = ['optimization=0']
endif
# Outside the kernels, loops run over a few axes or operands, and vectorising them costs time and space.
is_fully_optimised = library_options == ['optimization=3'] or (library_options == [] and get_option('optimization') == '3')
bookkeeping_options = is_fully_optimised ? ['optimization=2'] : library_options

# GCC clears a small struct with `rep stos`, which takes longer to start than a whole op's checks take. Its padding
# before jump targets adds a few percent to the library, and gains nothing outside loops.
host_args = ['-fno-semantic-interposition', '-ffunction-sections']
host_args += cpp.get_supported_arguments('-mstringop-strategy=libcall', '-fno-align-jumps')

public_includes = include_directories('include')
private_includes = include_directories('.', 'include')

soversion = meson.project_version().split('.')[0]
exports_map = meson.current_source_dir() / 'packaging/exports.map'
exports_dep = declare_dependency(link_args: '-Wl,--version-script=' + exports_map)
plugin_exports_dep = declare_dependency(
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'packaging/plugin_exports.map',
)

# Each folder adds its sources, and depends only on those before it.
core_sources = []
format_sources = []
subdir('core')
subdir('kernels')
subdir('backends')
subdir('runtime')
subdir('autograd')
subdir('ops')
subdir('compiler')
subdir('io')
subdir('nn')
subdir('interop')

core_deps = [fmt_dep, json_dep, openblas_dep, threads_dep, zlib_dep, zip_dep, dl_dep, cpp.find_library('m')]

# What reads and writes a file's structure runs once for each file, and so is compiled for size.
formats_library = static_library(
  'tenon_formats',
  format_sources,
  include_directories: private_includes,
  dependencies: core_deps,
  cpp_args: host_args,
  override_options: is_fully_optimised ? ['optimization=s'] : library_options,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

tenon_library = shared_library(
  'tenon',
  core_sources,
  include_directories: private_includes,
  link_whole: [descriptors_library, cpu_kernels_library, formats_library] + vector_loop_libraries,
  dependencies: core_deps + exports_dep,
  override_options: bookkeeping_options,
  gnu_symbol_visibility: 'inlineshidden',
  cpp_args: host_args,
  # Its threads outlive a dlclose, and calls between its own files need no indirect jump.
  link_args: ['-Wl,-z,nodelete', '-Wl,-Bsymbolic-functions', '-Wl,--gc-sections'],
  link_depends: exports_map,
  version: meson.project_version(),
  soversion: soversion,
  install: true,
)
tenon_dep = declare_dependency(include_directories: public_includes, link_with: tenon_library)
meson.override_dependency('tenon', tenon_dep)

install_subdir('include/tenon', install_dir: get_option('includedir'))
subdir('packaging')

subdir('backends/cuda')
subdir('distributed')
subdir('interop/fortran')

# A project that builds Tenon as its own part wants the library alone.
if meson.is_subproject()
  subdir_done()
endif

mpi_launcher = files('tests/distributed/on_ranks.sh')

subdir('tools')
subdir('tests')
subdir('examples')
subdir('benchmarks')
subdir('tests/packaging')
if get_option('fuzzers')
  subdir('tests/fuzz')
endif
