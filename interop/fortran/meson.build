# A project that builds Tenon as its own part would rarely want it, and another compiler's sanitizer would not link.
fortran_option = get_option('fortran').disable_auto_if(meson.is_subproject() or get_option('b_sanitize') not in ['none', []])
fortran_enabled = add_languages('fortran', native: false, required: fortran_option)
if not fortran_enabled
  subdir_done()
endif
fortran = meson.get_compiler('fortran')

# Each Fortran compiler has array descriptors of its own, so the header must be this one's.
binding_header = run_command(fortran.cmd_array(), '-print-file-name=include/ISO_Fortran_binding.h', check: false)
binding_header = binding_header.stdout().strip()
fs = import('fs')
fortran_enabled = fortran_option.require(
  fs.is_absolute(binding_header) and fortran.compiles('subroutine f(a)\n type(*) :: a(..)\n end subroutine'),
  error_message: 'the compiler lacks Fortran 2018\'s ISO_Fortran_binding.h or assumed-rank arrays',
).allowed()
if not fortran_enabled
  subdir_done()
endif

fortran_library = shared_library(
  'tenon_fortran',
  files('arrays.cpp', 'tenon.f90', 'tenon_c.f90', 'tenon_handles.f90', 'tenon_tensors.f90'),
  dependencies: tenon_dep,
  cpp_args: ['-idirafter', fs.parent(binding_header)],
  fortran_args: fortran.get_supported_arguments('-frecursive'),  # No static locals, so that threads may call it.
  override_options: ['unity=off'] + library_options,
  version: meson.project_version(),
  soversion: soversion,
  install_rpath: '$ORIGIN',
  install: true,
)
fortran_dep = declare_dependency(link_with: fortran_library, dependencies: tenon_dep)
meson.override_dependency('tenon-fortran', fortran_dep)

# Meson does not install modules by itself. Some compilers need those that `tenon` uses too.
modules = ['tenon.mod', 'tenon_c.mod', 'tenon_handles.mod', 'tenon_tensors.mod']
fortran_modules = custom_target(
  'fortran_modules',
  input: fortran_library,
  output: modules,
  command: ['sh', '-c', 'cp "$0".p/*.mod "$1"', '@INPUT@', '@OUTDIR@'],
  install: true,
  install_dir: get_option('includedir') / 'tenon/fortran',
  install_tag: 'devel',
)

configure_file(
  input: 'tenon-fortran.pc.in',
  output: 'tenon-fortran.pc',
  configuration: {'VERSION': meson.project_version(), 'INCLUDE_FROM_LIB': include_from_library},
  format: 'cmake@',
  install_dir: get_option('libdir') / 'pkgconfig',
)
