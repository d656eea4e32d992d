# The package files name every path from their own place, so that an installed prefix can be moved. They are templates
# because Meson's CMake module would make CMake a requirement of the build.
library_folder = get_option('prefix') / get_option('libdir')
include_from_library = run_command(
  ['realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to', library_folder],
  get_option('prefix') / get_option('includedir'),
  check: true,
).stdout().strip()

foreach name, folder : {
  'tenon.pc': 'pkgconfig',
  'tenon-config.cmake': 'cmake/tenon',
  'tenon-config-version.cmake': 'cmake/tenon',
}
  configure_file(
    input: name + '.in',
    output: name,
    configuration: {'VERSION': meson.project_version(), 'SOVERSION': soversion, 'INCLUDE_FROM_LIB': include_from_library},
    format: 'cmake@',
    install_dir: get_option('libdir') / folder,
  )
endforeach
